import numpy as np

from ops.harness import Case, normal


def square(rng):
    return np.float32(rng.standard_normal((2, 3, 3)) / 2 + 2 * np.eye(3))


def definite(rng):
    x = square(rng)
    return x @ x.swapaxes(1, 2)


def of(calls, **inputs):
    return Case(f"(lambda L: [{calls}])(paddle.linalg)", tolerance=1e-4, **inputs)


CASES = [
    of(
        "L.inv(x), L.det(x), L.slogdet(x), L.matrix_power(x, -2), L.pinv(x), L.solve(x, y), "
        "L.solve(x, y[0, :, 0]), L.solve(x, y.mT, False), L.triangular_solve(x, y, False, True)",
        x=square,
        y=normal(2, 3, 2),
    ),
    of(
        "L.cholesky(x), L.cholesky(x, True), L.eigvalsh(x[0]), L.eigh(x)[1].abs(), "
        "L.cholesky_solve(y, L.cholesky(x))",
        x=definite,
        y=normal(2, 3, 2),
    ),
    of(
        "*L.qr(x), L.svd(x)[0].abs(), L.svd(x)[1], L.svd(x)[2].abs(), L.svdvals(x), "
        "L.matrix_norm(x), L.matrix_norm(x, 1, keepdim=True), L.vector_norm(x, 3, [1, 2])",
        x=normal(2, 4, 3),
    ),
    of("*L.lu(x, get_infos=True), *L.lu_unpack(*L.lu(x))", x=square),
    of(
        "L.lu_solve(y, *L.lu(x)), L.lu_solve(y, *L.lu(x), 'T'), L.matrix_exp(x), L.cond(x, 'fro'), "
        "L.cond(x), L.cholesky_inverse(x[0].tril()), L.matrix_rank(x), L.matrix_rank(x, 2.0), "
        "L.qr(x, 'r'), L.householder_product(x + 0, y[..., 0]), L.ormqr(x + 0, y[..., 0], y)",
        x=square,
        y=normal(2, 3, 2),
        grad=False,
    ),
    of("L.eigvals(x).abs().sort(), L.eig(x)[0].real().sort()", x=definite, grad=False, half=False),
    of("*L.lstsq(x, y, driver='gelsd')", x=normal(4, 2), y=normal(4, 3), grad=False),
    of("*L.svd_lowrank(x, 2), *L.pca_lowrank(x)", x=normal(5, 4), grad=False, random=True),
]
