"""Normalisation layers."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import wide_dtype, widened
from oarlock.exchange.mappings.windows import is_channels_last
from oarlock.exchange.signatures import (
    F32,
    F64,
    I32,
    Bool,
    I64s,
    Str,
    Unused,
    Unwritable,
    paddle_op,
    writes,
)

_STATISTICS = Unused(), Unused()
# Paddle's layer norm and batch norm refuse a larger one.
_LARGEST_EPSILON = 1e-3


def _flat(x: Tensor, *weights: Tensor | None) -> list[Tensor | None]:
    """As Paddle's kernels take them: vectors, in the dtype that `x` accumulates in."""
    # A view of a vector would hide a weight from Paddle's passes, and take a statistic's update.
    vectors = (each if each is None or each.ndim == 1 else each.flatten() for each in weights)
    return [None if each is None else each.astype(wide_dtype(x)) for each in vectors]


def _layout(data_format: str) -> str:
    return "NHWC" if is_channels_last(data_format) else "NCHW"


@paddle_op(
    "batch_norm", "batch_norm data_format=data_layout", "sync_batch_norm data_format=data_layout"
)
def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    is_test: Bool = False,
    momentum: F32 = 0.9,
    epsilon: F32 = 1e-5,
    data_format: Str = "NCHW",
    use_global_stats: Bool = False,
    trainable_statistics: Bool = False,
) -> Any:
    is_training = not (use_global_stats or (is_test and not trainable_statistics))
    options = is_training, momentum, epsilon, _layout(data_format)
    y = ops.batch_norm(x, mean, variance, scale, bias, *options)
    return y, *_STATISTICS, *_STATISTICS, Unused(dtypes.uint8)


# Its name says that it updates the statistics, and not that it overwrites `x`.
_updating_batch_norm = paddle_op("batch_norm_", "")(_batch_norm.read)
paddle_op("sync_batch_norm_", "")(_batch_norm.read)


@writes("batch_norm_")
def _write_batch_norm(x: Tensor, mean: Tensor, variance: Tensor, *options: Any) -> Tensor:
    weight, bias, training, momentum, epsilon, data_format, use_global_stats = options
    is_frozen = not training if use_global_stats is None else use_global_stats
    mean, variance, weight, bias = _flat(x, mean, variance, weight, bias)  # type: ignore[assignment]
    # Paddle's passes that fold it into a convolution expect both.
    weight = ops.ones_like(mean) if weight is None else weight
    bias = ops.zeros_like(mean) if bias is None else bias
    if epsilon > _LARGEST_EPSILON:
        if not is_frozen:
            raise Unwritable(f"its epsilon is over {_LARGEST_EPSILON}")
        variance, epsilon = variance + epsilon, 0.0
    options = is_frozen, momentum, epsilon, _layout(data_format), is_frozen, not is_frozen
    return _updating_batch_norm(x, mean, variance, weight, bias, *options)[0]


@paddle_op()
def _layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: F32 = 1e-5,
    begin_norm_axis: I32 = 1,
) -> Any:
    if -1 in (sizes := x.shape[begin_norm_axis:]):
        return _standardised(x, begin_norm_axis, scale, bias, epsilon), *_STATISTICS
    scale, bias = (each if each is None else each.flatten() for each in (scale, bias))
    return ops.layer_norm(x, list(sizes), scale, bias, epsilon), *_STATISTICS


def _standardised(x: Tensor, first_axis: int, scale: Any, bias: Any, epsilon: float) -> Tensor:
    rows = widened(x.flatten(first_axis))
    rows = rows - rows.mean(-1, keepdim=True)
    rows = _affine(rows * (rows.square().mean(-1, keepdim=True) + epsilon).rsqrt(), scale, bias)
    return rows.astype(x.dtype).reshape(ops.sizes_of(x))


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if scale is None else x * scale.flatten()
    return x if bias is None else x + bias.flatten()


@writes("layer_norm")
def _write_layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, epsilon: float) -> Tensor:
    first = x.ndim - (1 if isinstance(shape, int) else len(shape))
    if epsilon > _LARGEST_EPSILON:
        return _standardised(x, first, weight, bias, epsilon)
    return _layer_norm(x, *_flat(x, weight, bias), epsilon, first)[0]


@paddle_op("group_norm", "group_norm data_format=data_layout")
def _group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: F64 = 1e-5,
    groups: I32,
    data_format: Str = "NCHW",
) -> Any:
    return ops.group_norm(x, groups, epsilon, scale, bias, _layout(data_format)), *_STATISTICS


@writes("group_norm")
def _write_group_norm(x: Tensor, groups: int, epsilon: float, *options: Any) -> Tensor:
    *weights, data_format = options
    weights = [each if each is None else each.astype(x.dtype) for each in weights]
    return _group_norm(x, *weights, epsilon, groups, _layout(data_format))[0]


@paddle_op()
def _instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, epsilon: F32 = 1e-5
) -> Any:
    return ops.instance_norm(x, scale, bias, epsilon), *_STATISTICS


@writes("instance_norm")
def _write_instance_norm(
    x: Tensor, weight: Any, bias: Any, epsilon: float, data_format: str
) -> Any:
    if is_channels_last(data_format):
        return ops.instance_norm(x.moveaxis(-1, 1), weight, bias, epsilon).moveaxis(1, -1)
    return _instance_norm(x, *_flat(x, weight, bias), epsilon)[0]


@paddle_op()
def _rms_norm(
    x: Tensor, scale: Tensor | None = None, *, normalized_shape: I64s, epsilon: F64
) -> Any:
    weight = ops.ones([math.prod(normalized_shape)], x.dtype) if scale is None else scale.flatten()
    return ops.fused_rms_norm(x, weight, None, None, None, epsilon, x.ndim - len(normalized_shape))


@paddle_op()
def _affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: Str = "NCHW") -> Tensor:
    shape = [-1] + [1] * (0 if is_channels_last(data_layout) else x.ndim - 2)
    return x * scale.reshape(shape) + bias.reshape(shape)
