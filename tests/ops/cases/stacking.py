from ops.harness import Case, integers, mask, normal

X = normal(2, 3, 4)

CASES = [
    Case(
        "[stack([each, each * 2]) for each in (x, x[0]) for stack in "
        "(paddle.hstack, paddle.vstack, paddle.dstack, paddle.column_stack)]",
        x=normal(2, 3),
    ),
    Case("[*x.tensor_split(3, -1), *x.hsplit([1]), *x.vsplit(2), *x.dsplit([1, 3])]", x=X),
    Case(
        "[*paddle.atleast_1d(x, y), *paddle.atleast_2d(x, y), *paddle.atleast_3d(x, y, y[None])]",
        x=normal(),
        y=normal(3),
    ),
    Case(
        "[x.rot90(), x.rot90(-2, [1, 2]), x.ravel(), x.narrow(-1, 1, 2), x.matrix_transpose(), "
        "x.msort(), x.is_empty(), *x.split_with_sizes([1, 2], 1), "
        "paddle.crop(x, [1, -1, 2], [1, 1, 0])]",
        x=X,
    ),
    Case("[x.unfold(1, 2, 3), x.as_strided([2, 2], [3, 1], x.itemsize)]", x=normal(2, 5)),
    # Paddle loses the gradient of overlapping windows, and `diag_embed` has none.
    Case(
        "[x.unfold(1, 3, 2), x.diag_embed(-1, 0, 2)]",
        x=normal(2, 5),
        reference="[x.unfold(1, 3, 2), x.diag_embed(-1, 0, 2)]",
    ),
    Case(
        "[x.diagflat(1), paddle.block_diag([x, y]), y.combinations(2, True), "
        "paddle.cartesian_prod([y, x[0]]), *paddle.broadcast_tensors([x, y])]",
        x=normal(2, 3),
        y=normal(3),
    ),
    Case(
        "[x.select_scatter(y, 1, -1), x.slice_scatter(y[:, None], [1], [1], [2], [1]), "
        "x.diagonal_scatter(y[:, :3], 1, 1, 2), x.fill_diagonal_tensor(y[:, :3], 0, 1, 2)]",
        x=X,
        y=normal(2, 4),
        reference="[x.select_scatter(y, 1, -1), x.slice_scatter(y[:, None], 1, 1, 2), "
        "x.diagonal_scatter(y[:, :3], 1, 1, 2), x.diagonal_scatter(y[:, :3], 0, 1, 2)]",
    ),
    Case(
        "[x.take(i), x.take(i * 9, 'wrap'), x.take(i * 9, 'clip'), x.index_fill(i[0], 1, 7.0), "
        "x.masked_scatter(m, y), paddle.scatter_nd(i, y[0, :2], [3, 3])]",
        x=normal(3, 4),
        y=normal(3, 4),
        i=[[0, 2], [1, -1]],
        m=mask(4),
    ),
    Case(
        "[x.scatter_add(1, i, y), x.scatter_reduce(1, i, y, 'amax', include_self=False), "
        "paddle.multiplex([x, y], i[:, :1].int() % 2), paddle.shard_index(i[:, :1], 4, 2, 1)]",
        x=normal(3, 4),
        y=normal(3, 4),
        i=integers(0, 4, 3, 4),
    ),
]
