import numpy as np

from ops.harness import Case, integers, normal, uniform

X = normal(2, 3, 4)
GAPPED = np.float32([[1, np.nan, 4, -2], [0.5, 3, np.nan, np.nan], [5, 6, 8, 7]])

CASES = [
    Case("[x.nansum(), x.nansum(1, keepdim=True), x.nanmean(), x.nanmean([0])]", x=GAPPED),
    Case("[x.nanmedian(), x.nanmedian(1, True), *x.nanmedian(0, mode='min')]", x=GAPPED),
    Case("[x.nanquantile(0.3), x.nanquantile([0.2, 0.9], 1, True)]", x=GAPPED, grad=False),
    Case(
        "[x.quantile(0.3), x.quantile([0.2, 0.9], [0, 2], True), x.quantile([0.6], -1), "
        "x.quantile(0.4, 1, interpolation='midpoint'), x.nanmedian([0, 2])]",
        x=X,
    ),
    Case(
        "[x.bincount(), (x * x).bincount(x, 9), x.bincount(minlength=9), x.bincount(w), "
        "x.histogram(3), x.histogram(4, 1, 3)]",
        x=integers(0, 6, 12),
        w=normal(12),
        grad=False,
        half=False,
    ),
    Case(
        "[x.histogram(4, weight=x), x.histogram(3, -1, 1, density=True), (x * 0).histogram(3), "
        "x.histogram_bin_edges(3), x.histogram_bin_edges(2, 1, 5), (x * 0).histogram_bin_edges(2)]",
        x=normal(3, 4),
        grad=False,
        half=False,
    ),
    Case(
        "(lambda counts, edges: [counts, *edges])(*x.histogramdd([2, 3], weights=x[:, 0]))",
        x=normal(9, 2),
        grad=False,
    ),
    Case(
        "[x.cov(), x.cov(False, False), x.cov(fweights=n, aweights=w), x.corrcoef(), x[0].cov()]",
        x=normal(3, 5),
        n=integers(1, 4, 5),
        w=uniform(0.5, 2, 5),
        grad=("x",),
    ),
    Case("[x.diff(), x.diff(2, 1), x.diff(axis=0, prepend=x, append=x)]", x=X),
    Case(
        "[x.trapezoid(), x.trapezoid(t), x.trapezoid(dx=0.5, axis=1), x.cumulative_trapezoid(t)]",
        x=X,
        t=normal(4),
    ),
    Case("[x.reduce_as(x[0, :, :1]), x.logcumsumexp(), x.logcumsumexp(-2)]", x=X),
    Case("[*x.cummax(), *x.cummin(1, 'int32'), *x.kthvalue(2), *x.kthvalue(1, 0, True)]", x=X),
    Case(
        "[*x.mode(), *x.mode(0, True), *x.cummax(1), x.nanmedian(), x.argwhere()]",
        x=[[1, 1, 2, 2, 1, 2, 0], [3, 1, 2, 5, 4, 6, 7]],
    ),
    Case("x.mode()", x=np.float32([[1, 2, 2], [3, 3, 0]])),
    Case(
        "[*x.unique_consecutive(True, True), x.unique_consecutive(axis=0), x.bucketize(edges)]",
        x=[[1, 1, 2], [1, 1, 2], [2, 0, 0]],
        edges=[0, 2, 5],
    ),
]
