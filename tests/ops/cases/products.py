from ops.harness import Case, integers, mask, normal

ATTENTION = {"q": normal(2, 5, 4, 8), "k": normal(2, 5, 4, 8), "v": normal(2, 5, 4, 8)}


def attention(q, k, v, bias=0.0, scale=8**-0.5):
    k, v = (each.repeat_interleave(q.shape[2] // k.shape[2], 2) for each in (k, v))
    scores = q.transpose(1, 2) @ k.permute(0, 2, 3, 1) * scale + bias
    return (scores.softmax(-1) @ v.transpose(1, 2)).transpose(1, 2)


def causal_bias(like):
    return like.new_full([5, 5], -float("inf")).triu(1)


CASES = [
    Case("paddle.matmul(x, y)", x=normal(2, 1, 3, 4), y=normal(3, 4, 2), reference="x @ y"),
    Case("paddle.matmul(x, y, True, True)", x=normal(4, 3), y=normal(2, 4)),
    Case("paddle.matmul(x, y, transpose_y=True)", x=normal(3, 4), y=normal(4)),
    Case("x @ y", x=normal(4), y=normal(4)),
    Case("paddle.mm(x, y)", x=normal(3, 4), y=normal(4, 2)),
    Case("x.bmm(y)", x=normal(2, 3, 4), y=normal(2, 4, 2)),
    Case("paddle.addmm(b, x, y, 0.5, 2.0)", b=normal(1, 2), x=normal(3, 4), y=normal(4, 2)),
    Case("paddle.einsum('bij,jk->bki', x, y)", x=normal(2, 3, 4), y=normal(4, 2)),
    Case("paddle.einsum('ij->ji', x)", x=normal(2, 3)),
    Case("F.linear(x, w, b)", x=normal(2, 3, 4), w=normal(4, 2), b=normal(2)),
    Case("F.linear(x, w, b)", x=normal(4), w=normal(4, 2), b=normal(2)),
    Case("F.linear(x, w)", x=normal(3, 4), w=normal(4, 2)),
    *(
        Case(
            f"F.conv2d(x, w, b, {options})",
            x=normal(2, 4, 6, 7),
            w=normal(4, 4, 3, 2),
            b=normal(4),
            tolerance=1e-4,
        )
        for options in (
            "stride=1",
            "stride=[2, 1], padding=[1, 2], dilation=[1, 2]",
            "stride=2, padding='SAME'",
            "padding=[0, 1, 2, 0]",
            "padding=[[0, 0], [0, 0], [1, 0], [2, 1]]",
        )
    ),
    Case("F.conv2d(x, w, groups=2)", x=normal(1, 4, 5, 5), w=normal(6, 2, 3, 3)),
    Case("F.conv2d(x, w, padding=1, groups=3)", x=normal(1, 3, 4, 4), w=normal(6, 1, 3, 3)),
    Case(
        "F.conv2d(x, w, b, data_format='NHWC')",
        x=normal(1, 5, 4, 3),
        w=normal(2, 3, 2, 2),
        b=normal(2),
    ),
    Case("F.conv1d(x, w, b, 2, [1, 2])", x=normal(2, 3, 8), w=normal(2, 3, 3), b=normal(2)),
    Case("F.conv3d(x, w, padding=[1, 0, 1])", x=normal(1, 2, 3, 4, 3), w=normal(2, 2, 2, 2, 2)),
    Case("F.embedding(ids, w)", ids=integers(0, 4, 3, 5), w=normal(4, 3)),
    Case("F.embedding(ids, w, padding_idx=-1)", ids=[0, 3, 3, 1], w=normal(4, 3)),
    Case("F.embedding(ids, w, scale_grad_by_freq=True)", ids=[0, 3, 3, 1], w=normal(4, 3)),
    Case("F.embedding(ids, w.clone(), max_norm=0.5)", ids=[0, 3], w=normal(4, 3), grad=False),
    Case("F.scaled_dot_product_attention(q, k, v)", **ATTENTION),
    Case("F.scaled_dot_product_attention(q[0], k[0], v[0])", **ATTENTION),
    Case("F.scaled_dot_product_attention(q[:, :2], k, v, is_causal=True)", **ATTENTION),
    Case(
        "F.scaled_dot_product_attention(q, k, v, dropout_p=0.5, training=False)",
        **ATTENTION,
        reference=attention,
    ),
    Case(
        "F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)",
        **ATTENTION,
        random=True,
        grad=False,
    ),
    Case(
        "F.scaled_dot_product_attention(q, k, v, m)",
        **ATTENTION,
        m=normal(4, 5, 5),
        grad=("q", "k", "v"),
    ),
    Case(
        "F.scaled_dot_product_attention(q, k[:, :, :2], v[:, :, :2], scale=0.5)",
        **ATTENTION,
        reference=lambda q, k, v: attention(q, k[:, :, :2], v[:, :, :2], scale=0.5),
    ),
    Case(
        "F.scaled_dot_product_attention(q, k, v, m, is_causal=True)",
        **ATTENTION,
        m=normal(5, 5),
        reference=lambda q, k, v, m: attention(q, k, v, m + causal_bias(m)),
    ),
    Case(
        "F.scaled_dot_product_attention(q, k, v, m | paddle.eye(5).astype('bool'))",
        **ATTENTION,
        m=mask(2, 1, 5, 5),
    ),
]
