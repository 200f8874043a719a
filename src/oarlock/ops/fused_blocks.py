"""A transformer's attention block and its feed-forward block, each as one op."""

from __future__ import annotations

import torch

from oarlock.core.declare import internal_op
from oarlock.core.op import OPS, Effect, Precision
from oarlock.kernels.fused import node
from oarlock.kernels.fused.activations import Gelu, Relu
from oarlock.kernels.fused.attention import FlashAttention, Sizes, TiledAttention
from oarlock.kernels.fused.block import Block, Core, Operands
from oarlock.kernels.fused.dropout import Dropout
from oarlock.ops.fused_checks import check_floating, check_rows, check_shapes
from oarlock.ops.products import check_one_dtype
from oarlock.ops.sizing import Shape, Shaped, like_first, with_size

ACTIVATIONS: dict[str, type[Relu | Gelu]] = {"relu": Relu, "gelu": Gelu}


def _attention_shapes(x: Shaped, cache_kv: Shaped | None) -> list[Shape]:
    if cache_kv is None:
        return [x.shape]
    return [x.shape, with_size(cache_kv.shape, 3, cache_kv.shape[3] + x.shape[1])]


@internal_op(
    precision=Precision.HALF,
    effect=Effect.RANDOM,
    never_narrowed=("ln_scale", "ln_bias", "attn_mask"),
    sizes=_attention_shapes,
)
def fused_attention(
    x: torch.Tensor,
    ln_scale: torch.Tensor | None,
    ln_bias: torch.Tensor | None,
    qkv_weight: torch.Tensor,
    qkv_bias: torch.Tensor | None,
    linear_weight: torch.Tensor,
    linear_bias: torch.Tensor | None,
    attn_mask: torch.Tensor | None,
    cache_kv: torch.Tensor | None,
    num_heads: int,
    pre_layer_norm: bool,
    epsilon: float,
    add_residual: bool,
    attn_dropout_rate: float,
    dropout_rate: float,
    upscale: bool,
    training: bool,
) -> list[torch.Tensor]:
    """Self-attention with its norm and residual. A cache adds a second result: the longer one."""
    if x.ndim != 3:
        raise ValueError(f"x must be [batch, sequence, embed_dim], got shape {list(x.shape)}")
    check_floating(x=x, ln_scale=ln_scale, ln_bias=ln_bias)
    check_one_dtype(x, qkv_weight, qkv_bias, linear_weight, linear_bias, cache_kv)
    batch, length, width = x.shape
    qkv_weight, qkv_bias = _as_linear(qkv_weight, qkv_bias, width, num_heads)
    head_size = qkv_weight.shape[1] // (3 * num_heads)
    check_shapes((num_heads * head_size, width), linear_weight=linear_weight)
    check_shapes((width,), linear_bias=linear_bias, ln_scale=ln_scale, ln_bias=ln_bias)
    past = cache_kv.shape[3] if cache_kv is not None and cache_kv.ndim == 5 else 0
    check_shapes((2, batch, num_heads, past, head_size), cache_kv=cache_kv)
    scores = (batch, num_heads, length, past + length)
    attn_mask = None if attn_mask is None else _checked_mask(attn_mask, scores)

    dropout, kept = Dropout.of(attn_dropout_rate, training, upscale), None
    sizes = Sizes(batch, length, num_heads, head_size)
    is_added = attn_mask is not None and attn_mask.is_floating_point()
    is_tiled = x.is_cpu and (dropout.rate > 0 or (is_added and torch.is_grad_enabled()))
    if is_tiled:
        core: Core = TiledAttention(sizes, dropout)
        kept = dropout.draw(scores, x.device)
    else:
        core = FlashAttention(OPS["flash_attn"].kernel, sizes, dropout)
    last = Dropout.of(dropout_rate, training, upscale)
    block = Block(core, last, pre_layer_norm, epsilon, add_residual, recomputes_sum=not is_tiled)
    weights = (ln_scale, ln_bias, qkv_weight, qkv_bias, linear_weight, linear_bias)
    inputs = (*_operands(block, x, *weights), attn_mask, cache_kv, kept)
    # Only autograd follows a gradient through the cache, and decoding seldom needs one.
    result, *others = node.run(block, *inputs) if cache_kv is None else block.forward(*inputs)[0]
    return [result.view(x.shape), *others]


@internal_op(
    precision=Precision.HALF,
    effect=Effect.RANDOM,
    never_narrowed=("ln_scale", "ln_bias"),
    sizes=like_first,
)
def fused_feedforward(
    x: torch.Tensor,
    ln_scale: torch.Tensor | None,
    ln_bias: torch.Tensor | None,
    linear1_weight: torch.Tensor,
    linear1_bias: torch.Tensor | None,
    linear2_weight: torch.Tensor,
    linear2_bias: torch.Tensor | None,
    activation: str,
    pre_layer_norm: bool,
    epsilon: float,
    add_residual: bool,
    dropout1_rate: float,
    dropout2_rate: float,
    upscale: bool,
    training: bool,
) -> torch.Tensor:
    """Linear, activation, dropout, linear and dropout, with the norm and the residual."""
    check_rows(x)
    check_floating(x=x, ln_scale=ln_scale, ln_bias=ln_bias)
    check_one_dtype(x, linear1_weight, linear1_bias, linear2_weight, linear2_bias)
    width, hidden = x.shape[-1], linear1_weight.shape[-1:]
    check_shapes((width, *hidden), linear1_weight=linear1_weight)
    check_shapes((*hidden, width), linear2_weight=linear2_weight)
    check_shapes(hidden, linear1_bias=linear1_bias)
    check_shapes((width,), linear2_bias=linear2_bias, ln_scale=ln_scale, ln_bias=ln_bias)

    core = ACTIVATIONS[activation](Dropout.of(dropout1_rate, training, upscale))
    kept = core.dropout.draw((x.shape[:-1].numel(), *hidden), x.device)
    last = Dropout.of(dropout2_rate, training, upscale)
    block = Block(core, last, pre_layer_norm, epsilon, add_residual)
    weights = (ln_scale, ln_bias, linear1_weight, linear1_bias, linear2_weight, linear2_bias)
    return node.run(block, *_operands(block, x, *weights), kept)[0].view(x.shape)


def _operands(block: Block, x: torch.Tensor, *weights: torch.Tensor | None) -> Operands:
    rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
    return Operands._make((rows, *weights, block.dropout.draw(rows.shape, x.device)))


def _as_linear(
    weight: torch.Tensor, bias: torch.Tensor | None, width: int, heads: int
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The weight [3, heads, head size, width] or [width, 3 * width] as [in, out], and its bias."""
    if weight.ndim == 4:
        check_shapes((3, heads, weight.shape[2], width), qkv_weight=weight)
        check_shapes(weight.shape[:3], qkv_bias=bias)
        return weight.flatten(0, 2).T, None if bias is None else bias.flatten()
    if width % heads:
        raise ValueError(f"embed_dim {width} cannot be split into {heads} heads")
    check_shapes((width, 3 * width), qkv_weight=weight)
    check_shapes((3 * width,), qkv_bias=bias)
    return weight, bias


def _checked_mask(mask: torch.Tensor, scores: tuple[int, ...]) -> torch.Tensor:
    """The mask with four axes, and as bools unless it is floating."""
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"attn_mask of shape {list(mask.shape)} does not broadcast to [batch, heads, queries, "
            f"keys], which is {list(scores)}"
        )
    mask = mask[(None,) * (len(scores) - mask.ndim)]
    return mask if mask.is_floating_point() else mask.bool()
