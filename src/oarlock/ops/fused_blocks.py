"""A transformer's attention block and its feed-forward block, written in other ops.

    x -> [norm] -> linear -> attention or activation -> linear -> dropout -> + x -> [norm]

Each is still one op to the precision policy, which chooses one dtype for all of it, as in Paddle.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import ops
from oarlock.core.declare import op_of_parts
from oarlock.core.op import Effect, Precision
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor
from oarlock.ops.fused_checks import check_floating, check_rows, check_shapes
from oarlock.ops.sizing import Shape, Shaped, like_first, with_size

ACTIVATIONS = ("relu", "gelu")


def _attention_shapes(x: Shaped, cache_kv: Shaped | None) -> list[Shape]:
    if cache_kv is None:
        return [x.shape]
    return [x.shape, with_size(cache_kv.shape, 3, cache_kv.shape[3] + x.shape[1])]


@op_of_parts(
    precision=Precision.HALF,
    effect=Effect.RANDOM,
    never_narrowed=("ln_scale", "ln_bias", "attn_mask"),
    sizes=_attention_shapes,
)
def fused_attention(
    x: Tensor,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    qkv_weight: Tensor,
    qkv_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    attn_mask: Tensor | None,
    cache_kv: Tensor | None,
    num_heads: int,
    pre_layer_norm: bool,
    epsilon: float,
    add_residual: bool,
    attn_dropout_rate: float,
    dropout_rate: float,
    upscale: bool,
    training: bool,
) -> list[Tensor]:
    """Self-attention with its norm and residual. A cache adds a second result: the longer one."""
    if x.ndim != 3:
        raise ValueError(f"x must be [batch, sequence, embed_dim], got shape {list(x.shape)}")
    check_floating(x=x, ln_scale=ln_scale, ln_bias=ln_bias)
    batch, length, width = x.shape
    head_size = _head_size(qkv_weight, qkv_bias, width, num_heads)
    check_shapes((num_heads * head_size, width), linear_weight=linear_weight)
    check_shapes((width,), linear_bias=linear_bias, ln_scale=ln_scale, ln_bias=ln_bias)
    past = cache_kv.shape[3] if cache_kv is not None and cache_kv.ndim == 5 else 0
    check_shapes((2, batch, num_heads, past, head_size), cache_kv=cache_kv)
    keys = -1 if -1 in (past, length) else past + length
    mask = None if attn_mask is None else _checked_mask(attn_mask, (batch, num_heads, length, keys))
    caches = []

    def attend(rows: Tensor) -> Tensor:
        weight = qkv_weight.flatten(0, 2).t() if qkv_weight.ndim == 4 else qkv_weight
        projected = ops.linear(rows, weight, None if qkv_bias is None else qkv_bias.flatten())
        query, key, value = projected.unflatten(2, [3, num_heads, head_size]).unbind(2)
        if cache_kv is not None:
            caches.append(ops.concat([cache_kv, ops.stack([key, value]).transpose(2, 3)], 3))
            key, value = caches[0].transpose(2, 3).unbind()
        rate = attn_dropout_rate if training else 0.0
        attention = ops.flash_attn_with_dropout if rate else ops.flash_attn
        mixed = attention(query, key, value, mask, False, None, rate).flatten(2)
        # The kernel's dropout always upscales.
        mixed = mixed if upscale or not attn_dropout_rate else mixed * (1 - attn_dropout_rate)
        return _dropped(
            ops.linear(mixed, linear_weight, linear_bias), dropout_rate, upscale, training
        )

    norm = (ln_scale, ln_bias, epsilon)
    return [_around(attend, x, norm, pre_layer_norm, add_residual), *caches]


@op_of_parts(
    precision=Precision.HALF,
    effect=Effect.RANDOM,
    never_narrowed=("ln_scale", "ln_bias"),
    sizes=like_first,
)
def fused_feedforward(
    x: Tensor,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    linear1_weight: Tensor,
    linear1_bias: Tensor | None,
    linear2_weight: Tensor,
    linear2_bias: Tensor | None,
    activation: str,
    pre_layer_norm: bool,
    epsilon: float,
    add_residual: bool,
    dropout1_rate: float,
    dropout2_rate: float,
    upscale: bool,
    training: bool,
) -> Tensor:
    """Linear, activation, dropout, linear and dropout, with the norm and the residual."""
    check_rows(x)
    check_floating(x=x, ln_scale=ln_scale, ln_bias=ln_bias)
    width, hidden = x.shape[-1], linear1_weight.shape[-1:]
    check_shapes((width, *hidden), linear1_weight=linear1_weight)
    check_shapes((*hidden, width), linear2_weight=linear2_weight)
    check_shapes(hidden, linear1_bias=linear1_bias)
    check_shapes((width,), linear2_bias=linear2_bias, ln_scale=ln_scale, ln_bias=ln_bias)

    def transform(rows: Tensor) -> Tensor:
        hidden = ops.linear(rows, linear1_weight, linear1_bias)
        hidden = ops.relu(hidden) if activation == "relu" else ops.gelu(hidden)
        hidden = _dropped(hidden, dropout1_rate, upscale, training)
        result = ops.linear(hidden, linear2_weight, linear2_bias)
        return _dropped(result, dropout2_rate, upscale, training)

    return _around(transform, x, (ln_scale, ln_bias, epsilon), pre_layer_norm, add_residual)


def _around(
    branch: Callable[[Tensor], Tensor],
    x: Tensor,
    norm: tuple[Any, ...],
    is_norm_first: bool,
    adds_residual: bool,
) -> Tensor:
    result = branch(ops.layer_norm(x, x.shape[-1], *norm) if is_norm_first else x)
    result = result + x if adds_residual else result
    return result if is_norm_first else ops.layer_norm(result, x.shape[-1], *norm)


def _dropped(x: Tensor, rate: float, upscale: bool, training: bool) -> Tensor:
    if not rate or (upscale and not training):
        return x
    return ops.dropout(x, rate, None, upscale) if training else x * (1 - rate)


def _head_size(weight: Tensor, bias: Tensor | None, width: int, heads: int) -> int:
    """The weight is [3, heads, head size, width] or [width, 3 * width]."""
    if weight.ndim == 4:
        check_shapes((3, heads, weight.shape[2], width), qkv_weight=weight)
        check_shapes(weight.shape[:3], qkv_bias=bias)
        return weight.shape[2]
    if width % heads:
        raise ValueError(f"embed_dim {width} cannot be split into {heads} heads")
    check_shapes((width, 3 * width), qkv_weight=weight)
    check_shapes((3 * width,), qkv_bias=bias)
    return width // heads


def _checked_mask(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    """The mask with four axes, and as bools unless it is floating."""
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or not all(a == 1 or could_match([a], [b]) for a, b in sizes):
        raise ValueError(
            f"attn_mask of shape {list(mask.shape)} does not broadcast to [batch, heads, queries, "
            f"keys], which is {list(scores)}"
        )
    mask = mask if mask.ndim == len(scores) else mask[(None,) * (len(scores) - mask.ndim)]
    return mask if mask.dtype.is_floating_point else mask.astype("bool")
