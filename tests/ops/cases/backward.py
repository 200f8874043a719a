import torch

from ops.harness import Case, integers, mask, normal


def head_and_gradient(g, x, w, y):
    slopes = (x @ w).softmax(1) - torch.eye(3)[y]
    return torch.nn.functional.cross_entropy(x @ w, y, reduction="none"), g[:, None] * slopes @ w.T


PAIR = {"g": normal(2, 3), "x": normal(2, 3)}

CASES = [
    Case("ops.strided_view(x, 1, [2], [3])", x=normal(2, 3), reference="x[:, 1]"),
    Case("ops.sum_to(x, [1, 3])", x=normal(4, 2, 3), reference="x.sum((0, 1))[None]"),
    Case(
        "ops.slice_backward(g, [3, 3], [slice(1, None), slice(None, None, -1)])",
        g=normal(2, 3),
        reference="F.pad(g.flip(1), (0, 0, 1, 0))",
    ),
    Case(
        "ops.appended(ops.appended(v, x), x)",
        v=normal(3),
        x=normal(2, 2),
        reference="torch.cat([v, x.flatten(), x.flatten()])",
    ),
    Case("ops.require(x == x, 'ValueError', '') or x * 2", x=normal(2), reference="x * 2"),
    Case("ops.keep(x, m, 0.2, True)", x=normal(2, 3), m=mask(2, 3), reference="x * m / 0.8"),
    Case("ops.draw_kept([2, 3], 0.5, 'cpu')", random=True, reference="torch.rand(2, 3) < 0.5"),
    Case(
        "ops.attend_keeping(q, q, q, None, False, 1.0, 0.5, m)",
        q=normal(1, 3, 1, 4),
        m=mask(1, 1, 3, 3),
        reference="(((r := q[0, :, 0]) @ r.T).softmax(1).mul(m * 2) @ r).view(q.shape)",
    ),
    Case(
        "ops.linear_cross_entropy(g, ['x'], x, w, None, False, y, True, -100, 0.0, False, None)",
        g=normal(5),
        x=normal(5, 4),
        w=normal(4, 3),
        y=integers(0, 3, 5),
        reference=head_and_gradient,
    ),
    Case("ops.relu_backward(g, x)", **PAIR, reference="g * (x > 0)"),
    Case("ops.relu6_backward(g, x * 4)", **PAIR, reference="g * ((x > 0) & (x < 1.5))"),
    Case("ops.silu_backward(g, x)", **PAIR, reference="g * x.sigmoid() * (1 + x * (-x).sigmoid())"),
    Case(
        "ops.hardswish_backward(g, x * 3)",
        **PAIR,
        reference="g * torch.where(x.abs() < 1, x + 0.5, x > 0)",
    ),
    Case(
        "ops.gelu_backward(g, x, 'none')",
        **PAIR,
        reference="g * (torch.special.ndtr(x) + x * (-x * x / 2).exp() / (2 * np.pi) ** 0.5)",
    ),
    Case(
        "ops.linear_backward(g, x, w, ['bias', 'x', 'weight'])",
        g=normal(2, 5, 3),
        x=normal(2, 5, 4),
        w=normal(4, 3),
        reference="[g.sum((0, 1)), g @ w.T, torch.einsum('abi,abo->io', x, g)]",
    ),
    Case("ops.element_indices(x.T)", x=normal(2, 3), reference="torch.arange(6).view(3, 2)"),
    Case(
        "ops.put_(x.clone(), i, v)",
        x=normal(2, 3),
        i=[4, 0],
        v=normal(2),
        reference="x.flatten().index_put((i,), v).view(2, 3)",
    ),
]
