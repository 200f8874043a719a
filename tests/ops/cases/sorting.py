import numpy as np

from ops.harness import Case, integers, mask, normal

X = normal(3, 4)

CASES = [
    *(
        Case(f"[x.{name}(), x.{name}(0), x.{name}(-1, True, 'int32'), x.{name}(None, True)]", x=X)
        for name in ("argmax", "argmin")
    ),
    Case("[x.argmax(), x.argmin(), x.argsort(stable=True)]", x=[1, 3, 3, 1]),
    Case("[x.sort(), x.sort(0, descending=True), x.argsort(), x.argsort(0, True)]", x=X),
    Case("[*x.topk(2), *x.topk(k, axis=0, largest=False)]", x=X, k=2),
    Case("[x.nonzero(), *x.nonzero(as_tuple=True)]", x=mask(3, 4)),
    Case("[x.unique(), *x.unique(True, True, True)]", x=integers(0, 5, 3, 4)),
    Case("x.unique(True, True, True, axis=0, dtype='int32')", x=[[2, 1], [0, 3], [2, 1]]),
    Case(
        "[paddle.searchsorted(x, y), paddle.searchsorted(x, y, True, True)]",
        x=np.float32([1, 2, 2, 5]),
        y=np.float32([[0, 2], [3, 9]]),
    ),
]
