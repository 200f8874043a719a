from ops.harness import Case, normal

PAIR = {"g": normal(2, 3), "x": normal(2, 3)}

CASES = [
    Case("ops.strided_view(x, 1, [2], [3])", x=normal(2, 3), reference="x[:, 1]"),
    Case("ops.sum_to(x, [1, 3])", x=normal(4, 2, 3), reference="x.sum((0, 1))[None]"),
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
