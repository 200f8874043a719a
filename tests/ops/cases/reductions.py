import numpy as np

from ops.harness import Case, integers, mask, normal

X = normal(2, 3, 4)
TIED = np.float32([[0, 2, 2], [0, 0, 1]])


def over_axes(name):
    return f"[x.{name}(), x.{name}(axis=-2), x.{name}(axis=[0, 2], keepdim=True)]"


CASES = [
    *(
        Case(over_axes(name), x=X)
        for name in ("sum", "mean", "prod", "max", "min", "amax", "amin", "var", "std", "logsumexp")
    ),
    *(Case(over_axes(name), x=mask(2, 3, 4)) for name in ("all", "any", "sum", "count_nonzero")),
    *(
        Case(f"[x.{name}(), x.{name}(axis=0)]", x=normal())
        for name in ("sum", "mean", "prod", "max", "logsumexp", "cumsum")
    ),
    Case("[x.max(), x.max(1), x.min(), x.min(0)]", x=TIED),
    Case("[x.sum([]), x.sum(axis), x.sum(0, 'float64')]", x=X, axis=[0, 1]),
    Case("[x.sum(), x.prod(), x.cumsum(), x.max()]", x=integers(1, 4, 5, dtype="int32")),
    Case("[x.mean(), x.mean(1), x.sum(dtype='float32')]", x=[[1, 2], [-1, -2], [4, 7]]),
    Case("x.prod(1)", x=TIED + np.float32([0, 1, 1]), reference="x.prod(1)"),
    Case("[x.var(1, unbiased=False), x.std(1, unbiased=False)]", x=X),
    Case("[x.norm(), x.norm('fro'), x.norm(1), x.norm(3, 1, True), x.norm(np.inf, -1)]", x=X),
    Case("[x.norm('fro', [1, 2]), x.norm(1, [1, 2]), x.norm(np.inf, [0, 2], True)]", x=X),
    Case("[x.norm(axis=[1, 2]), x.norm(2, [0, 2]), x.norm('nuc', [1, 2])]", x=X, tolerance=1e-4),
    Case("[x.norm(), x.norm(1), x.norm(2)]", x=normal(3, 4)),
    Case("x.norm()", x=np.zeros(3, "float32")),
    Case("[x.cumsum(), x.cumsum(-2), x.cumsum(0, 'float64')]", x=X),
    Case("[x.cumprod(1), x.cumprod(-1)]", x=X),
    Case("[x.median(), x.median(1), x.median(-1, keepdim=True)]", x=X),
    Case("[x.median(mode='min'), *x.median(2, mode='min')]", x=X),
    Case("x.median()", x=[1, 2, 3, 4]),
]
