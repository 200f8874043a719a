import numpy as np

from ops.harness import Case, integers, normal, uniform

BINARY = {"x": uniform(0.1, 0.9, 4, 3), "y": uniform(0.1, 0.9, 4, 3), "grad": ("x",)}
SIGNED = {"x": normal(4), "y": np.float32([1, -1, -1, 1]), "grad": ("x",)}
LABELS = np.int32([[1, 2], [2, 0]])
WEIGHTS = uniform(0.5, 2, 3)
UNITS = np.eye(2, dtype=np.float32)

CASES = [
    Case("F.mse_loss(x, y)", x=normal(4, 3), y=normal(3)),
    Case("F.l1_loss(x, y, 'sum')", x=normal(4, 3), y=normal(4, 1)),
    Case("F.smooth_l1_loss(x, y, 'none', 0.5)", x=normal(4, 3), y=normal(4, 3)),
    Case("F.binary_cross_entropy(x, y, w)", w=WEIGHTS, **BINARY),
    Case("F.binary_cross_entropy_with_logits(x, y, pos_weight=w)", w=WEIGHTS, **BINARY),
    Case("F.kl_div(x, y, 'batchmean')", **BINARY),
    Case("F.nll_loss(x, y, w, 1)", x=normal(6, 3), y=integers(0, 3, 6), w=WEIGHTS, grad=("x",)),
    Case("F.log_loss(x[:, :1], y[:, :1])", **BINARY),
    Case("F.sigmoid_focal_loss(x, y)", **BINARY),
    Case("F.poisson_nll_loss(x, y)", **BINARY),
    Case("F.gaussian_nll_loss(x, y, y)", **BINARY),
    Case("F.multi_label_soft_margin_loss(x, y)", **BINARY),
    Case("F.dice_loss(x, y)", x=uniform(0, 1, 4, 3), y=integers(0, 3, 4, 1)),
    Case("F.npair_loss(x, y, c)", x=normal(4, 3), y=normal(4, 3), c=integers(0, 3, 4)),
    Case("F.margin_ranking_loss(x, x * x, y)", **SIGNED),
    Case("F.soft_margin_loss(x, y)", **SIGNED),
    Case("F.hinge_embedding_loss(x, y)", **SIGNED),
    Case("F.cosine_embedding_loss(x, y, c)", x=normal(2, 3), y=normal(2, 3), c=[1, -1]),
    Case("F.triplet_margin_loss(x, y, z)", x=normal(4, 3), y=normal(4, 3), z=normal(4, 3)),
    Case("F.multi_margin_loss(x, y)", x=normal(4, 3), y=integers(0, 3, 4)),
    # Exactly on the margin.
    Case("F.cosine_embedding_loss(x, y, c)", x=UNITS, y=UNITS[::-1].copy(), c=[-1, -1]),
    Case("F.triplet_margin_with_distance_loss(x, x * 2, x * 3)", x=UNITS),
    Case("F.multi_margin_loss(x, y)", x=UNITS, y=[0, 1]),
    Case("F.multi_label_margin_loss(x, y)", x=normal(2, 3), y=[[2, -1, 0], [0, 1, -1]]),
    Case(
        "ops.with_angular_margin(x, y, 1.0, 0.5, 0.25)",
        x=uniform(-0.8, 0.8, 2, 3),
        y=[0, 2],
        reference="torch.where(F.one_hot(y) == 1, (x.acos() + 0.5).cos() - 0.25, x)",
    ),
    Case(
        "F.adaptive_log_softmax_with_loss(x, y, w, [[w[:, :1], w[:1]]], [2, 5])",
        x=normal(3, 2),
        y=[0, 4, 2],
        w=normal(2, 3),
    ),
    Case("F.class_center_sample(x, 50, 9)", x=[7, 3, 7], random=True),
    # PyTorch has no second derivative of this. `tests/nn` checks the first.
    Case("F.ctc_loss(x, y, t, n)", x=normal(4, 2, 3), t=[4, 3], n=[2, 1], y=LABELS, grad=False),
    Case(
        "F.rnnt_loss(F.log_softmax(x), y, t, n)",
        x=normal(2, 3, 3, 3),
        y=LABELS,
        t=np.int32([3, 2]),
        n=np.int32([2, 1]),
    ),
    Case("F.one_hot(x, 4)", x=integers(0, 3, 2, 3)),
]
