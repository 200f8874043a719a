"""In a world of one. `tests/distributed` runs them in several processes."""

import torch

from ops.harness import Case, normal

PAIR = {"x": normal(2, 3), "y": normal(4), "grad": False, "half": False}
RECEIPT = "paddle.zeros([1], 'int32')"
STEP = (
    "'sgd', [x], [x * 2], [None], [[]], [[]], [(-9.0, 9.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0)], "
    "[('float32', 'none')], [[]], [None], [], y[1], None, None, None, False, [[0, 2]], 0"
)


def batch_norm(x, m, v):
    result = torch.nn.functional.batch_norm(x, None, None, training=True, eps=0.1)
    return [result, 0.7 * m + 0.3 * x.mean(0), 0.7 * v + 0.3 * x.var(0, correction=0)]


CASES = [
    Case(f"ops.check_alike(x, {RECEIPT}, 'reduce', 0) or x", **PAIR, reference="x"),
    Case(f"ops.all_reduce_(x, {RECEIPT}, 'mean', 0) or x", **PAIR, reference="x"),
    Case(f"ops.broadcast_([x, y], {RECEIPT}, 0, 0) or y", **PAIR, reference="y"),
    Case(f"ops.all_gather(x, {RECEIPT}, 0)", **PAIR, reference="x[None]"),
    Case("ops.across_ranks(x, 'join', 'sum_and_split', 1, 0)", x=normal(2, 3), reference="x"),
    Case("ops.across_ranks(x, 'sum', 'keep', 0, 0)", x=normal(2, 3), reference="x"),
    Case("ops.shared_input(x, 0) * x", x=normal(2, 3), reference="x * x"),
    Case(
        "ops.split_cross_entropy(x, paddle.to_tensor([2, -1]), -1, 0)[0]",
        x=normal(2, 3),
        reference="(x.logsumexp(1) - x[:, 2])[:, None] * x.new_tensor([[1], [0]])",
    ),
    Case(
        "ops.switch_stream(0, '') or ops.switch_stream(0, None) or x * 2", **PAIR, reference="x * 2"
    ),
    Case(f"ops.average_gradients_([x, None], {RECEIPT}, 64, 0) or x", **PAIR, reference="x"),
    Case(f"ops.sharded_step_({STEP}) or x", **PAIR, reference="x - y[1] * 2 * x"),
    Case(
        "[ops.sync_batch_norm(x, m, v, None, None, 0.7, 0.1, 'NC', 0), m, v]",
        x=normal(5, 4),
        m=normal(4),
        v=normal(4),
        grad=False,
        reference=batch_norm,
    ),
]
