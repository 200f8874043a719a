"""Our fused ops. Paddle has them on a GPU at most, so each is written as its steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import widened
from oarlock.exchange.signatures import writes


def _dropped(x: Tensor, rate: float, upscale: bool, training: bool) -> Tensor:
    if training:
        return ops.dropout(x, rate, None, upscale)
    return x if upscale else x * (1 - rate)


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


writes("fused_dropout_add")(lambda x, y, *dropout: _dropped(x, *dropout) + y)


@writes("fused_gemm_epilogue")
def _write_gemm(
    x: Tensor, y: Tensor, bias: Any, flips_x: bool, flips_y: bool, activation: str
) -> Any:
    product = _plus(ops.matmul(x, y, flips_x, flips_y), bias)
    return product if activation == "none" else getattr(ops, activation)(product)


@writes("fused_bias_dropout_residual_layer_norm")
def _write_dropout_norm(x: Tensor, residual: Tensor, bias: Any, *options: Any) -> Tensor:
    scale, shift, epsilon, *dropout = options
    total = residual + _dropped(_plus(x, bias), *dropout)
    return ops.layer_norm(total, x.shape[-1], scale, shift, epsilon)


@writes("fused_bias_residual_layernorm")
def _write_residual_norm(
    x: Tensor, weight: Any, shift: Any, bias: Any, residual: Any, *rest: Any
) -> Any:
    alpha, epsilon, axis = rest
    total = _plus(widened(x).flatten(axis), bias)
    total = total if residual is None else total + residual.flatten(axis) * alpha
    mean = total.mean(-1, keepdim=True)
    factor = ((total - mean).square().mean(-1, keepdim=True) + epsilon).rsqrt()
    unit = (total - mean) * factor
    result, sizes = _plus(unit if weight is None else unit * weight, shift), ops.sizes_of(x)
    sums = [] if residual is None else [total.reshape(sizes)]
    return [result.reshape(sizes), mean.flatten(), factor.flatten(), *sums]


@writes("fused_rms_norm")
def _write_rms_norm(
    x: Tensor, weight: Any, shift: Any, bias: Any, residual: Any, *rest: Any
) -> Any:
    epsilon, axis = rest
    total = _plus(widened(x).flatten(axis), bias)
    total = total if residual is None else total + residual.flatten(axis)
    unit = total * (total.square().mean(-1, keepdim=True) + epsilon).rsqrt()
    results = [_plus(unit * weight, shift), *([] if residual is None else [total])]
    return [each if each.ndim == x.ndim else each.reshape(ops.sizes_of(x)) for each in results]


@writes("fused_rotary_position_embedding")
def _write_rotary(
    tensors: Sequence[Tensor], sin: Any, cos: Any, positions: Any, *options: Any
) -> Any:
    pairs_are_adjacent, time_major, base = options
    *lengths, _, size = ops.sizes_of(tensors[0])
    positions = ops.arange(lengths[not time_major]).unsqueeze(0) if positions is None else positions
    positions, wide = positions.t() if time_major else positions, widened(tensors[0]).dtype
    if sin is None or cos is None:
        rates = base ** (ops.arange(0, size, 2, wide) / -size)
        rates = rates.repeat_interleave(2) if pairs_are_adjacent else rates.tile([2])
        angles = positions.unsqueeze(2).astype(wide) * rates
        sin, cos = angles.sin(), angles.cos()
    else:
        sin, cos = (table.reshape([-1, size])[positions].astype(wide) for table in (sin, cos))

    def quarter_turn(x: Tensor) -> Tensor:
        axis, shape = (4, [-1, 2]) if pairs_are_adjacent else (3, [2, -1])
        first, second = x.unflatten(3, shape).unbind(axis)
        return ops.stack([-second, first], axis).flatten(3)

    return [x * cos.unsqueeze(2) + quarter_turn(x) * sin.unsqueeze(2) for x in tensors]
