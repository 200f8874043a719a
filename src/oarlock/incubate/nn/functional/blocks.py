"""The two halves of a transformer layer.

Each is `x + dropout(f(norm(x)))` with `pre_layer_norm`, and else `norm(x + dropout(f(x)))`. Only
one norm runs, so the other's scale, bias and epsilon play no part.
"""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.errors import UnknownSizeError, checked_integer
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn import arguments
from oarlock.ops.fused_blocks import ACTIVATIONS


def fused_multi_head_attention(
    x: Tensor,
    qkv_weight: Tensor,
    linear_weight: Tensor,
    pre_layer_norm: bool = False,
    pre_ln_scale: Tensor | None = None,
    pre_ln_bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    pre_ln_epsilon: float = 1e-5,
    qkv_bias: Tensor | None = None,
    linear_bias: Tensor | None = None,
    cache_kv: Tensor | None = None,
    attn_mask: Tensor | None = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    name: str | None = None,
) -> Any:
    """Self-attention over `x`, [batch, sequence, embed_dim], with its norm and residual.

    `qkv_weight` is [3, heads, head size, embed_dim]. With `transpose_qkv_wb` it is
    [embed_dim, 3 * embed_dim], and `num_heads` is needed.

    `attn_mask` broadcasts to [batch, heads, queries, keys]. A floating one is added to the scores;
    a bool or integer one keeps where it is not zero. `cache_kv` is [2, batch, heads, past, head
    size], and with it the result is `(output, the cache with this call's keys and values added)`.
    """
    arguments.refuse_tensor_parallelism(ring_id)
    pre_ln_epsilon = arguments.epsilon("pre_ln_epsilon", pre_ln_epsilon)
    ln_epsilon = arguments.epsilon("ln_epsilon", ln_epsilon)
    output, *cache = ops.fused_attention(
        x,
        pre_ln_scale if pre_layer_norm else ln_scale,
        pre_ln_bias if pre_layer_norm else ln_bias,
        qkv_weight,
        qkv_bias,
        linear_weight,
        linear_bias,
        attn_mask,
        cache_kv,
        _head_count(qkv_weight, num_heads, transpose_qkv_wb),
        bool(pre_layer_norm),
        pre_ln_epsilon if pre_layer_norm else ln_epsilon,
        bool(add_residual),
        arguments.rate("attn_dropout_rate", attn_dropout_rate),
        arguments.rate("dropout_rate", dropout_rate),
        arguments.upscales(mode),
        bool(training),
    )
    return (output, *cache) if cache else output


def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear2_weight: Tensor,
    linear1_bias: Tensor | None = None,
    linear2_bias: Tensor | None = None,
    ln1_scale: Tensor | None = None,
    ln1_bias: Tensor | None = None,
    ln2_scale: Tensor | None = None,
    ln2_bias: Tensor | None = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    name: str | None = None,
) -> Tensor:
    """`dropout2(linear2(dropout1(activation(linear1(x)))))`, with its norm and residual.

    `ln1` is the norm that comes first, and `ln2` the one that comes last.
    """
    arguments.refuse_tensor_parallelism(ring_id)
    ln1_epsilon = arguments.epsilon("ln1_epsilon", ln1_epsilon)
    ln2_epsilon = arguments.epsilon("ln2_epsilon", ln2_epsilon)
    return ops.fused_feedforward(
        x,
        ln1_scale if pre_layer_norm else ln2_scale,
        ln1_bias if pre_layer_norm else ln2_bias,
        linear1_weight,
        linear1_bias,
        linear2_weight,
        linear2_bias,
        arguments.activation(activation, ACTIVATIONS),
        bool(pre_layer_norm),
        ln1_epsilon if pre_layer_norm else ln2_epsilon,
        bool(add_residual),
        arguments.rate("dropout1_rate", dropout1_rate),
        arguments.rate("dropout2_rate", dropout2_rate),
        arguments.upscales(mode),
        bool(training),
    )


def _head_count(qkv_weight: Tensor, num_heads: int, is_transposed: bool) -> int:
    if qkv_weight.ndim != (2 if is_transposed else 4):
        layout = "[embed_dim, 3 * embed_dim]" if is_transposed else "[3, heads, size, embed_dim]"
        raise ValueError(
            f"with transpose_qkv_wb={is_transposed}, qkv_weight must be {layout}, "
            f"got shape {list(qkv_weight.shape)}"
        )
    if num_heads == -1 and not is_transposed:
        num_heads = qkv_weight.shape[1]
        if num_heads == -1:
            raise UnknownSizeError("num_heads depends on a size that is not known yet")
    return checked_integer("num_heads", num_heads, at_least=1)
