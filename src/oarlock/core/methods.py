"""The base class that op declarations put Tensor's methods on. Its stub lists them."""


class OpMethods:
    __slots__ = ()
