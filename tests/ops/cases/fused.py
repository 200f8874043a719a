import numpy as np
import torch

from ops.harness import Case, integers, mask, normal, uniform
from support import plain_transformer as plain

FUSED = "paddle.incubate.nn.functional"
ATTEND = f"{FUSED}.fused_multi_head_attention"
ROTATE = f"{FUSED}.fused_rotary_position_embedding"
NO_DROPOUT = "dropout_rate=0, attn_dropout_rate=0"


def small(*shape):
    return uniform(-0.5, 0.5, *shape)


def angles(positions, size, base=10000.0):
    return positions[..., None, None] * base ** -(torch.arange(0, size, 2) / size)


def table(function):
    """For halves that are paired: each of the 2 angles of 7 positions, twice."""
    return np.float32(np.tile(function(angles(torch.arange(7), 4)[:, 0].numpy()), 2))


NORM = {"scale": uniform(0.5, 1.5, 6), "shift": normal(6)}
ATTENTION = {"x": normal(2, 3, 6), "qkv": small(3, 2, 3, 6), "w": small(6, 6)}
FEED_FORWARD = {"x": normal(2, 3, 6), "w1": small(6, 5), "w2": small(5, 6)}

CASES = [
    Case(
        f"{ATTEND}(x, qkv, w, ln_scale=scale, ln_bias=shift, qkv_bias=c, linear_bias=b, "
        f"attn_mask=m, ln_epsilon=0.01, {NO_DROPOUT})",
        **ATTENTION,
        **NORM,
        c=normal(3, 2, 3),
        b=normal(6),
        m=normal(2, 1, 3, 3),
        reference=lambda x, qkv, w, scale, shift, c, b, m: plain.attention(
            x, qkv, c, w, b, scale, shift, mask=m, epsilon=0.01
        ),
    ),
    Case(
        f"{ATTEND}(x, qkv, w, True, cache_kv=cache, attn_mask=m, training=False)",
        **ATTENTION,
        cache=normal(2, 2, 2, 4, 3),
        m=mask(3, 7),
        reference=lambda x, qkv, w, cache, m: plain.attention(
            x, qkv, None, w, None, mask=m, cache=cache, before=True
        ),
    ),
    Case(
        f"{ATTEND}(x, qkv, w, add_residual=False, num_heads=2, transpose_qkv_wb=True, "
        f"{NO_DROPOUT})",
        **ATTENTION | {"qkv": small(6, 18)},
        reference=lambda x, qkv, w: plain.attention(
            x, qkv.T.reshape(3, 2, 3, 6), None, w, None, add_residual=False
        ),
    ),
    Case(f"{ATTEND}(x, qkv, w)", **ATTENTION, random=True, reference="x"),
    Case(
        f"{FUSED}.fused_feedforward(x, w1, w2, b1, b2, scale, shift, activation='gelu', "
        "ln1_epsilon=0.01, pre_layer_norm=True, training=False)",
        **FEED_FORWARD,
        **NORM,
        b1=normal(5),
        b2=normal(6),
        reference=lambda x, w1, w2, b1, b2, scale, shift: plain.feed_forward(
            x, w1, b1, w2, b2, scale, shift, activation="gelu", before=True, epsilon=0.01
        ),
    ),
    Case(
        f"{FUSED}.fused_feedforward(x, w1, w2, dropout1_rate=0.25, dropout2_rate=0.25, "
        "training=False, mode='downscale_in_infer')",
        **FEED_FORWARD,
        reference=lambda x, w1, w2: plain.feed_forward(
            x, w1, None, w2, None, drop=lambda each: 0.75 * each
        ),
    ),
    Case(f"{FUSED}.fused_feedforward(x, w1, w2)", **FEED_FORWARD, random=True, reference="x"),
    Case(
        f"{FUSED}.fused_linear(x, w, b, True)",
        x=normal(2, 3, 4),
        w=normal(5, 4),
        b=normal(5),
        reference="x @ w.T + b",
    ),
    Case(f"{FUSED}.fused_matmul_bias(x, y, None, True)", x=normal(3, 2), y=normal(3, 4)),
    *(
        Case(
            f"{FUSED}.fused_linear_activation(x, y, b, True, activation='{name}')",
            x=normal(4, 3),
            y=normal(4, 5),
            b=normal(5),
            reference=f"F.{name}(x.T @ y + b)",
        )
        for name in ("relu", "gelu")
    ),
    Case(f"{FUSED}.fused_dropout_add(x, y, 0.25)", x=normal(6, 8), y=normal(8), random=True),
    Case(
        f"{FUSED}.fused_dropout_add(x, y, 0.25, False, 'downscale_in_infer')",
        x=normal(2, 3),
        y=normal(2, 3),
    ),
    Case(
        f"{FUSED}.fused_bias_dropout_residual_layer_norm(x, r, b, scale, shift, 0.5, 0.01, False)",
        x=normal(2, 3, 6),
        r=normal(2, 3, 6),
        b=normal(6),
        **NORM,
        reference="F.layer_norm(r + x + b, [6], scale, shift, 0.01)",
    ),
    Case(
        f"{FUSED}.fused_bias_dropout_residual_layer_norm(x, r)",
        x=normal(4, 6),
        r=normal(4, 6),
        random=True,
        reference="x",
    ),
    Case(
        f"{FUSED}.fused_layer_norm(x, scale, shift, 0.01, 2.0, 1, b, r)[:2]",
        x=normal(4, 2, 3),
        r=normal(4, 2, 3),
        b=normal(6),
        **NORM,
        reference="F.layer_norm((s := x + b.view(2, 3) + 2 * r).flatten(1), [6], "
        "scale, shift, 0.01).view(4, 2, 3), s",
    ),
    Case(
        f"{FUSED}.fused_rms_norm(x, scale, shift, 0.01, -1, b, r)",
        x=normal(2, 3, 6),
        r=normal(2, 3, 6),
        b=normal(6),
        **NORM,
        reference="F.rms_norm(x + b + r, [6], scale, 0.01) + shift, x + b + r",
    ),
    Case(
        f"{FUSED}.fused_rms_norm(x, scale, None, 1e-6)[0]",
        x=normal(4, 2, 3),
        scale=normal(6),
        reference="F.rms_norm(x, [2, 3], scale.view(2, 3), 1e-6)",
    ),
    Case(f"{FUSED}.swiglu(x)", x=normal(2, 3, 8)),
    Case(f"{FUSED}.swiglu(x, y)", x=normal(2, 3), y=normal(2, 3)),
    Case(
        f"{ROTATE}(x, k, rotary_emb_base=100)[:2]",
        x=normal(2, 3, 4, 6),
        k=normal(2, 3, 2, 6),
        reference=lambda x, k: [
            plain.rotated(each, angles(torch.arange(3), 6, 100), True) for each in (x, k)
        ],
    ),
    Case(
        f"{ROTATE}(x, None, v, sin, cos, ids, False, True)[::2]",
        x=normal(3, 2, 2, 4),
        v=normal(3, 2, 1, 4),
        sin=table(np.sin),
        cos=table(np.cos),
        ids=integers(0, 7, 2, 3),
        grad=("x", "v"),
        reference=lambda x, v, ids, **tables: [
            plain.rotated(each, angles(ids.T, 4), False) for each in (x, v)
        ],
    ),
]
