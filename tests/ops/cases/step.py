"""The ops of an optimizer step. The tests of optimizers and the scaler go further."""

import torch

from ops.harness import Case, normal

PAIR = {"x": normal(2, 3), "y": normal(4), "grad": False, "half": False}
NORMS = {"n": [3.0, 12.0, 4.0], "grad": False, "half": False}
SPARSE = "paddle.grad(F.embedding(paddle.to_tensor([1, 1]), x, sparse=True), x)[0]"
STEP = (
    "'momentum', [x], [x * 2], [None], [[y[:1].expand([2, 3]).clone()]], [[]], "
    "[(-9.0, 9.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0)], [('float32', 'none')], [[]], [None], "
    "[0.5], y[1], None, None, None, False"
)

CASES = [
    Case("ops.l2_norms([x, y])", **PAIR, reference="torch.stack([x.norm(), y.norm()])"),
    Case("ops.joint_norm([x, y], 1.0)", **PAIR, reference="x.abs().sum() + y.abs().sum()"),
    Case("ops.any_non_finite([y, y / 0])", **PAIR, reference="torch.tensor([True])"),
    Case(
        "ops.norms_of_wholes(paddle.stack([3 * n, 4 * n]), [True, False, True], 2.0)",
        **NORMS,
        reference="n * torch.tensor([5, 4, 5])",
    ),
    Case("ops.clip_factors(n, 4.0, [True] * 3, False)", **NORMS, reference="(4 / n).clamp(max=1)"),
    Case(
        "ops.clip_factors(n, 1.0, [True, False, True], True)",
        **NORMS,
        reference="n.new_tensor([0.2, 1, 0.2])",
    ),
    Case("ops.scale_gradient(x, y[:1])", **PAIR, reference="x * y[0]"),
    Case("ops.scale_gradient_(x, y[:1])", **PAIR, reference="x * y[0]"),
    Case("ops.clamp_gradient(x, -0.5, 0.25)", **PAIR, reference="x.clamp(-0.5, 0.25)"),
    Case(
        f"ops.l2_norms([ops.merge_selected_rows({SPARSE})])",
        x=normal(2, 4),
        half=False,
        reference="torch.tensor([4.0])",
    ),
    Case(
        f"ops.get_tensor_from_selected_rows({SPARSE})",
        x=normal(2, 4),
        half=False,
        reference="torch.ones(2, 4)",
    ),
    Case(
        f"{SPARSE}.to_dense()",
        x=normal(2, 4),
        half=False,
        reference="torch.tensor([[0.0], [2.0]]).expand(2, 4)",
    ),
    Case(
        "ops.weight_residual(n + 2**-10, 'bfloat16')",
        **NORMS,
        reference="torch.tensor([16, 4, 8], dtype=torch.int8)",
    ),
    Case(
        "ops.refined_weight(n.cast('bfloat16'), n.cast('int8'))",
        **NORMS,
        reference="(n + n * n.new_tensor([2**-14, 2**-12, 2**-13])).float()",
    ),
    Case(
        f"ops.optimizer_step_({STEP}) or x",
        **PAIR,
        reference="x - y[1] * (2 * x + 0.5 * y[0])",
    ),
    Case(
        "ops.update_loss_scaling_(s, good, bad, s > 0, (2, 1), (2, 0.5), (1, 64)) or [s, good]",
        s=[8.0],
        good=[1],
        bad=[0],
        grad=False,
        half=False,
        reference=lambda s, good, bad: [s / 2, torch.zeros_like(good)],
    ),
]
