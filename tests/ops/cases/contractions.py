from ops.harness import Case, normal

CASES = [
    Case(
        "[x.mv(v), x.inner(x), v.inner(x), x.kron(v), paddle.vecdot(x, v), x.cross(x.flip(0) + 1), "
        "paddle.linalg.multi_dot([x, x.T, x, v]), v.vander(), v.vander(2, True), x.trace(1)]",
        x=normal(2, 3),
        v=normal(3),
    ),
    Case(
        "[x.tensordot(y, [0, 1]), x.tensordot(y, [[0, 1], [0]]), x.tensordot(y, [[1], [1]]), "
        "x.tensordot(y.transpose([1, 2, 0])), z.baddbmm(x, y.mT, 0.5, 2.0)]",
        x=normal(2, 3, 4),
        y=normal(2, 3, 4),
        z=normal(2, 3, 3),
    ),
    Case(
        "[x.dist(y[0]), x.dist(y[0], 1), x.cdist(y), x.cdist(y, 1.0), paddle.pdist(x), "
        "x.cdist(y, compute_mode='use_mm_for_euclid_dist'), x.renorm(2, -1, 1.5)]",
        x=normal(3, 4),
        y=normal(2, 4),
    ),
]
