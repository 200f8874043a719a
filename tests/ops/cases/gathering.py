import numpy as np

from ops.harness import Case, normal

X = normal(3, 4)
PLACES = [[0, 2], [3, 1], [1, 2]]

CASES = [
    Case(
        "[x.gather(i), x.gather(i, 1), x.gather(i[0], 1), x.gather(i[:, None])]", x=X, i=[2, 0, 2]
    ),
    Case("[x.gather(i), x.index_select(i, -1)]", x=X, i=np.int32([-1, 0]), grad=False),
    Case("x.gather(1, i)", x=X, i=PLACES),
    Case("x.index_select(i, 1)", x=X, i=[3, 3, 0]),
    Case("x.index_sample(i)", x=X, i=PLACES),
    Case("[x.gather_nd(i), x.gather_nd(i[:, :1]), x.gather_nd(i[0])]", x=X, i=[[0, 1], [2, 3]]),
    Case("x.scatter_nd_add(i, y)", x=X, i=[[1], [2], [1]], y=X),
    Case("x.scatter(i, y)", x=X, i=[2, 0], y=normal(2, 4)),
    Case("x.scatter(i, y, overwrite=False)", x=X, i=[2, 0, 2], y=X),
    # Paddle also gives a gradient to the update that was overwritten.
    Case(
        "x.scatter(i, y, True)", x=X, i=[2, 0, 2], y=X, reference="torch.stack([y[1], x[1], y[2]])"
    ),
    Case("x.index_add(i, 1, y)", x=X, i=[1, 1], y=normal(3, 2)),
    Case("x.index_put((i, j), y)", x=X, i=[0, 2], j=[1, 1], y=normal(2)),
    Case("x.index_put((i, i), y, accumulate=True)", x=X, i=[1, 1], y=normal(2)),
    Case("[x.take_along_axis(i, 1), x.take_along_axis(i[:1], 1)]", x=X, i=PLACES),
    Case("x.take_along_axis(i[:2], -1, broadcast=False)", x=X, i=PLACES),
    Case("x[:1].take_along_axis(i, 1)", x=X, i=PLACES),
    Case(
        "[x.put_along_axis(i, y, 1), x.put_along_axis(i[:1], 2.0, 1)]",
        x=X,
        i=PLACES,
        y=normal(3, 2),
    ),
    *(
        Case(
            f"x.put_along_axis(i, y, 1, {how})",
            x=X,
            i=[[0, 0], [3, 1], [1, 1]],
            y=normal(3, 2),
            grad=grad,
        )
        for how, grad in {
            "'add'": True,
            "'mul'": True,
            "'amax'": True,
            "'mean', False": False,
        }.items()
    ),
    Case("x.masked_select(m)", x=X, m=[True, False, True, True]),
]
