from ops.harness import Case, normal

CASES = [
    Case(
        "paddle.amp.debugging.check_numerics(x * (x > 0).astype(x.dtype), 'relu', 'x')",
        x=normal(3, 4),
        grad=False,
        half=False,
    ),
    Case("ops.check_gradient(x, 'layer', 'x', '') * 2", x=normal(2, 3), reference="x * 2"),
]
