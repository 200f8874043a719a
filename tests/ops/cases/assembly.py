from ops.harness import Case, normal

X, VECTOR = normal(2, 3), normal(3)

CASES = [
    Case("[paddle.concat([x, y], -1), paddle.concat((x, x))]", x=X, y=normal(2, 1)),
    Case("paddle.concat([x, x], axis)", x=X, axis=[1]),
    Case("[paddle.stack([x, y]), paddle.stack([x, y], -1)]", x=X, y=X),
    Case("[x.tile([2]), x.tile([2, 1, 2]), x.tile(n), x.repeat(2, 2)]", x=X, n=[1, 2]),
    Case("[x.repeat_interleave(2), x.repeat_interleave(n, 1)]", x=X, n=[1, 3, 2]),
    Case(
        "[x.expand([2, -1, 4]), x.broadcast_to([3, 2]), x.expand_as(y)]",
        x=normal(3, 1),
        y=normal(2, 3, 4),
    ),
    Case("[*x.split(2, -1), *x.split([1, -1, 1], 2), *x.chunk(3, 1)]", x=normal(2, 3, 4)),
    Case("[x.flip(0), x.flip([0, -1])]", x=X),
    Case("[x.roll(1), x.roll([1, -1], [0, 1])]", x=X),
    Case("[x.tril(), x.tril(-1), x.triu(), x.triu(1)]", x=normal(2, 3, 4)),
    Case("[x.diag(1), y.diag(), y.diag(-1, padding_value=2)]", x=X, y=VECTOR),
    Case("[*paddle.meshgrid(x, y), *paddle.meshgrid([y, x])]", x=VECTOR, y=normal(2)),
]
