from ops.harness import Case, integers, normal, uniform

BINARY = {"x": uniform(0.1, 0.9, 4, 3), "y": uniform(0.1, 0.9, 4, 3), "grad": ("x",)}
WEIGHTS = uniform(0.5, 2, 3)

CASES = [
    Case("F.mse_loss(x, y)", x=normal(4, 3), y=normal(3)),
    Case("F.l1_loss(x, y, 'sum')", x=normal(4, 3), y=normal(4, 1)),
    Case("F.smooth_l1_loss(x, y, 'none', 0.5)", x=normal(4, 3), y=normal(4, 3)),
    Case("F.binary_cross_entropy(x, y, w)", w=WEIGHTS, **BINARY),
    Case("F.binary_cross_entropy_with_logits(x, y, pos_weight=w)", w=WEIGHTS, **BINARY),
    Case("F.kl_div(x, y, 'batchmean')", **BINARY),
    Case("F.nll_loss(x, y, w, 1)", x=normal(6, 3), y=integers(0, 3, 6), w=WEIGHTS, grad=("x",)),
    Case("F.one_hot(x, 4)", x=integers(0, 3, 2, 3)),
]
