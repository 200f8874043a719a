"""Stand-ins for Python values that depend on which way the program goes.

None of them is a tensor. Each does what gives exactly Python's result, and refuses the rest.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.access import unwrap
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.sizes import ElementCount, could_match
from oarlock.core.symbols import Extent, is_at_least
from oarlock.core.tensor import Tensor
from oarlock.jit.errors import NotCapturable

# Stands where a value is never looked at, as a function's result is on a path that did not return.
ABSENT: Any = object()

NUMBER_TYPES: dict[type, dtypes.dtype] = {
    bool: dtypes.bool,
    int: dtypes.int64,
    float: dtypes.float64,
}
KINDS = (*NUMBER_TYPES, Tensor)

Operand = Callable[[], Any]
# `first() if condition else second()`, where the condition may be a `Number`.
Choose = Callable[[Any, Operand, Operand], Any]

_TOO_LARGE = "an integer that depends on a tensor must fit in 64 bits"
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "divmod")
_BITWISE = ("and", "or", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OTHER_OPERATORS = ("matmul", "lshift", "rshift")
_OTHER_METHODS = (
    *("bool", "int", "float", "complex", "index", "round", "trunc", "floor", "ceil", "abs"),
    *("neg", "pos", "invert", "hash", "str", "repr", "format", "array", "reduce_ex"),
    *("call", "len", "iter", "contains", "getitem", "setitem", "getattr"),
)


class Opaque:
    """Refuses to be used."""

    # NumPy's scalars then leave an operation to our reflected methods.
    __array_ufunc__ = None

    def _reason(self) -> str:
        raise NotImplementedError

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotCapturable(self._reason())

    def _operate(self, name: str, other: Any, is_reflected: bool) -> Any:
        self._refuse()


def _operator_method(name: str, is_reflected: bool) -> Callable[[Opaque, Any], Any]:
    return lambda self, other: self._operate(name, other, is_reflected)


for _name in _OTHER_METHODS:
    setattr(Opaque, f"__{_name}__", Opaque._refuse)
for _name in (*_ARITHMETIC, *_BITWISE, *_COMPARISONS, *_OTHER_OPERATORS):
    setattr(Opaque, f"__{_name}__", _operator_method(_name, is_reflected=False))
    if _name not in _COMPARISONS:
        setattr(Opaque, f"__r{_name}__", _operator_method(_name, is_reflected=True))


class Unusable(Opaque):
    """In a variable whose values on two paths cannot be joined. Only to use it is an error."""

    def __init__(self, reason: str) -> None:
        self._why = reason

    def _reason(self) -> str:
        return self._why


class Symbolic(Opaque):
    """A value that a rewritten function may return, and that is known once the program has run."""

    def _tensors(self) -> list[Tensor]:
        """What to fetch."""
        raise NotImplementedError

    def _has_items(self) -> Any:
        """Whether it stands for at least one item of a list."""
        return True

    def _resolved(self, fetched: Iterator[Tensor]) -> Any:
        """What the original function gives. It takes as many tensors as `_tensors` lists."""
        raise NotImplementedError


class Number(Symbolic):
    """A bool, int or float, held in a 0-D tensor that nothing else can write to."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._kind = next(kind for kind, dtype in NUMBER_TYPES.items() if dtype is tensor.dtype)

    @classmethod
    def _of(cls, tensor: Tensor, kind: type) -> Number:
        if not could_match(tensor.shape, [1] * tensor.ndim):
            raise ValueError(f"a tensor of shape {list(tensor.shape)} is not a single number")
        copy = tensor.cast(NUMBER_TYPES[kind])
        return cls(copy.reshape([]) if copy.ndim else copy)

    def _tensors(self) -> list[Tensor]:
        return [self._tensor]

    def _resolved(self, fetched: Iterator[Tensor]) -> Any:
        return next(fetched).item()

    def _reason(self) -> str:
        return (
            f"this Python {self._kind.__name__} depends on a tensor, so it can only be tested, "
            "compared, used in arithmetic, or be a tensor's index or size: make it a tensor"
        )

    def __neg__(self) -> Any:
        return operator.mul(self, -1)

    def __pos__(self) -> Any:
        return operator.mul(self, 1)

    def __abs__(self) -> Any:
        return Number((+self)._tensor.abs())

    def __floor__(self) -> Any:
        return self._whole(ops.floor)

    def __ceil__(self) -> Any:
        return self._whole(ops.ceil)

    def __trunc__(self) -> Any:
        return self._whole(ops.trunc)

    def __round__(self, digits: int | None = None) -> Any:
        return self._whole(ops.round) if digits is None else self._refuse()

    def _whole(self, rounding: Callable[[Tensor], Tensor]) -> Any:
        if self._kind is not float:
            return +self
        ops.require(
            self._tensor.isfinite(), "ValueError", "cannot convert inf or NaN to an integer"
        )
        ops.require(self._tensor.abs() < 2.0**63, "OverflowError", _TOO_LARGE)
        return Number(rounding(self._tensor).astype(dtypes.int64))

    def _operate(self, name: str, other: Any, is_reflected: bool) -> Any:
        if isinstance(other, Opaque) and not isinstance(other, Number):
            return NotImplemented
        if name in _OTHER_OPERATORS:
            self._refuse()
        if isinstance(other, Tensor):
            return self._with_tensor(name, _operator(name, is_reflected), other)
        other = other.item() if isinstance(other, np.integer | np.float64) else other
        if kind_of(other) is None:
            self._refuse()
        with casting(None):
            return _computed(name, *((other, self) if is_reflected else (self, other)))

    def _with_tensor(self, name: str, apply: Callable[[Any, Any], Any], other: Tensor) -> Tensor:
        """A Python number takes the tensor's dtype, and is not rounded to half for arithmetic."""
        if name in _ARITHMETIC and name != "divmod":
            dtype = apply(self._kind(1), other).dtype
            wide = dtypes.FROM_TORCH[dtypes.wide_type(dtype.torch_type)]
            with casting(None):
                return apply(tensor_of(self, wide), other.astype(dtype).astype(wide)).astype(dtype)
        common = dtypes.FROM_TORCH[torch.result_type(unwrap(other), self._kind(1))]
        if name in _COMPARISONS and not common.is_floating_point and not other.is_complex():
            common, other = dtypes.int64, other.astype(dtypes.int64)
        return apply(tensor_of(self, common), other)


def _computed(name: str, first: Any, second: Any) -> Any:
    """An operator's result for two numbers, of which at least one is a `Number`."""
    if name == "divmod":
        return first // second, first % second
    if name in _COMPARISONS and (proved := _proved(name, first, second)) is not None:
        return proved
    kinds: list[Any] = [kind_of(first), kind_of(second)]
    apply, example = _operator(name, False), [kind(1) for kind in kinds]
    if name in ("truediv", "floordiv", "mod"):
        require(second != 0, ZeroDivisionError, "division by zero")
    elif name == "pow":
        example[1] = _checked_exponent(first, second)
    dtype = NUMBER_TYPES[max((*kinds, type(apply(*example))), key=KINDS.index)]
    result = apply(tensor_of(first, dtype), tensor_of(second, dtype))
    if isinstance(extent := _extent_of(Number(result)), int):
        return extent
    if extent is None and dtype is dtypes.int64 and _may_overflow(name, first, second):
        # An integer that wrapped round is about 2**64 or more from its estimate.
        estimate = apply(tensor_of(first, dtypes.float32), tensor_of(second, dtypes.float32))
        fits = (estimate - result.astype(dtypes.float32)).abs() < 2.0**62
        ops.require(fits, "OverflowError", _TOO_LARGE)
    return Number(result)


def _may_overflow(name: str, *operands: Any) -> bool:
    """Steps of a small size, as a counter takes, would need billions of rounds."""
    if name not in ("add", "sub", "mul"):
        return name == "pow"
    most = 1 if name == "mul" else 2**31
    return not any(
        kind_of(each) is bool or (not isinstance(each, Number) and abs(each) <= most)
        for each in operands
    )


def _checked_exponent(base: Any, exponent: Any) -> Any:
    """Returns one that gives the same kind of result."""
    is_negative = exponent < 0
    if isinstance(is_negative, Number) and float not in (kind_of(base), kind_of(exponent)):
        raise NotCapturable("the sign of this exponent decides whether the result is an int")
    require((base != 0) | (exponent >= 0), ZeroDivisionError, "0 to a negative power")
    if kind_of(exponent) is float:
        require((base >= 0) | (exponent % 1 == 0), ValueError, "the result would be complex")
    return 1.0 if kind_of(exponent) is float or is_negative is True else 1


def _extent_of(number: Any) -> Extent | None:
    """What an integer is, in terms of sizes."""
    if not isinstance(number, Number):
        return number if type(number) is int else None
    elements = getattr(number._tensor, "elements", None)
    return None if elements is None else elements.item()


def _proved(name: str, first: Any, second: Any) -> bool | None:
    """A comparison's result, if it is the same in every run."""
    left, right = _extent_of(first), _extent_of(second)
    if left is None or right is None:
        return None
    signs = [
        sign
        for sign, is_impossible in (
            (-1, is_at_least(left - right, 0)),
            (0, is_at_least(left - right, 1) or is_at_least(right - left, 1)),
            (1, is_at_least(right - left, 0)),
        )
        if not is_impossible
    ]
    results = {_operator(name, False)(sign, 0) for sign in signs}
    return results.pop() if len(results) == 1 else None


def require(condition: Any, error: type[Exception], message: str) -> None:
    """Raises unless it holds: now, or when the program runs."""
    if isinstance(condition, Number):
        ops.require(condition._tensor, error.__name__, message)
    elif not condition:
        raise error(message)


class Either(Symbolic):
    """A value whose kind depends on the path, as a sum that starts at 0 is an int or a tensor.

    `which` is the position in `KINDS` of the option that holds. An operator is applied to each, in
    the branches that `choose` records.
    """

    def __init__(self, which: Any, options: dict[type, Any], choose: Choose) -> None:
        self._which, self._options, self._choose = which, options, choose

    def _tensors(self) -> list[Tensor]:
        parts = [self._which, *self._options.values()]
        held = [each._tensor if isinstance(each, Number) else each for each in parts]
        return [each for each in held if isinstance(each, Tensor)]

    def _resolved(self, fetched: Iterator[Tensor]) -> Any:
        def resolved(part: Any) -> Any:
            if isinstance(part, Number):
                return part._resolved(fetched)
            return next(fetched) if isinstance(part, Tensor) else part

        which = resolved(self._which)
        return {kind: resolved(each) for kind, each in self._options.items()}[KINDS[which]]

    def _reason(self) -> str:
        kinds = " or ".join(kind.__name__ for kind in KINDS if kind in self._options)
        return (
            f"a tensor condition decides whether this is {kinds}, so only operators apply to it: "
            "give it one type on every path, as by starting a sum from paddle.zeros"
        )

    def __neg__(self) -> Any:
        return self._mapped(operator.neg)

    def _operate(self, name: str, other: Any, is_reflected: bool) -> Any:
        apply = _operator(name, is_reflected)
        return self._mapped(lambda option: apply(option, other))

    def _mapped(self, function: Callable[[Any], Any]) -> Any:
        *others, (_, last) = self._options.items()
        result = functools.partial(function, last)
        for kind, option in others:
            holds = self._which == KINDS.index(kind)
            chosen = functools.partial(function, option)
            result = functools.partial(self._choose, holds, chosen, result)
        return result()


def _operator(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    function = divmod if name == "divmod" else getattr(operator, f"__{name}__")
    return (lambda own, other: function(other, own)) if is_reflected else function


def kind_of(value: Any) -> type | None:
    """Which of `KINDS` a value is, or stands for."""
    if isinstance(value, Number):
        return value._kind
    if isinstance(value, Tensor):
        return Tensor
    if type(value) in NUMBER_TYPES:
        return type(value)
    return int if type(value) is ElementCount else None


def tensor_of(number: Any, dtype: dtypes.dtype) -> Tensor:
    """A 0-D tensor for a Python number or a `Number`."""
    if isinstance(number, Number):
        return number._tensor.astype(dtype)
    return ops.to_tensor(number, dtype)


def is_recorded(value: Any) -> bool:
    """Whether it is a tensor whose contents will be known only when the program runs."""
    return isinstance(value, Tensor) and active_mode().is_recording


def truth(value: Any) -> Any:
    """`bool(value)`, or the `Number` that stands for it."""
    if type(value) in (list, tuple) and value and all(isinstance(x, Symbolic) for x in value):
        return functools.reduce(operator.or_, (each._has_items() for each in value))
    if isinstance(value, Either):
        return value._mapped(truth)
    if isinstance(value, Number):
        return value if value._kind is bool else value != 0
    return Number._of(value, bool) if is_recorded(value) else bool(value)
