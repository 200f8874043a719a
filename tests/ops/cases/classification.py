from ops.harness import Case, integers, normal, uniform

ROWS = {"x": normal(6, 4), "y": [0, 3, 1, 1, 2, 3]}
PADDED = {"x": normal(6, 4), "y": [0, -100, 1, 1, -100, 3]}
SOFT = {"x": normal(2, 3, 4), "y": normal(2, 3, 4), "grad": ("x",)}
WEIGHT = uniform(0.5, 2, 4)

CASES = [
    Case("F.cross_entropy(x, y)", **ROWS),
    Case("F.cross_entropy(x, y)", **PADDED),
    Case("F.cross_entropy(x, y, ignore_index=1)", **ROWS),
    Case("F.cross_entropy(x, y * 0, ignore_index=0)", **ROWS),
    Case("F.cross_entropy(x, y.unsqueeze(1), reduction='none')", **ROWS),
    Case("F.cross_entropy(x, y, w)", **PADDED, w=WEIGHT, grad=("x",)),
    Case("F.cross_entropy(x, y, w, reduction='sum')", **ROWS, w=WEIGHT, grad=("x",)),
    Case("F.cross_entropy(x, y, label_smoothing=0.1, reduction='none')", **ROWS),
    Case("F.cross_entropy(x, y, w, label_smoothing=0.1)", **ROWS, w=WEIGHT, grad=("x",)),
    Case(
        "F.cross_entropy(x, y, axis=1, reduction='none')", x=normal(2, 3, 4), y=integers(0, 3, 2, 4)
    ),
    Case("F.cross_entropy(F.softmax(x), y, use_softmax=False)", **ROWS),
    Case("F.cross_entropy(x, F.softmax(y, 1), soft_label=True, axis=1, reduction='none')", **SOFT),
    Case("F.cross_entropy(x, F.softmax(y), w, soft_label=True)", **SOFT, w=WEIGHT),
    Case("F.cross_entropy(x, F.softmax(y), label_smoothing=0.2)", **SOFT),
    # Paddle's smoothing breaks `ignore_index`.
    Case(
        "F.cross_entropy(x, y, ignore_index=1, label_smoothing=0.1)",
        **ROWS,
        reference="torch.nn.functional.cross_entropy(x, y, ignore_index=1, label_smoothing=0.1)",
    ),
]
