"""New tensors, constant or counted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor, wrap
from oarlock.exchange.mappings.binary import as_tensor
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    F64,
    I32,
    DType,
    F64s,
    I32s,
    I64s,
    Integers,
    Number,
    Shape,
    paddle_op,
    writes,
)
from oarlock.ops.arguments import are_plain

_VALUES = "values=values|fp32_values|fp64_values|int32_values|int64_values|bool_values"


def stored_as(value: Any, dtype: dtypes.dtype) -> Any:
    """Files hold most numbers as doubles, in which the largest int64 is one too large."""
    if isinstance(value, Tensor) or dtype.is_floating_point or dtype.torch_type.is_complex:
        return value
    if dtype is dtypes.bool:
        return bool(value)
    limits = torch.iinfo(dtype.torch_type)
    return int(max(limits.min, min(value, limits.max)))


def constant(values: Sequence[Any], shape: Sequence[int], dtype: dtypes.dtype) -> Tensor:
    data = torch.tensor(
        [stored_as(each, dtype) for each in values], dtype=dtype.torch_type, device="cpu"
    )
    return active_mode().constant(wrap(data.reshape(list(shape))))


@paddle_op(
    "full",
    "fill_constant shape=ShapeTensor|ShapeTensorList|shape value=ValueTensor|str_value|value",
    has_place=True,
)
def _full(*, shape: Shape, value: F64 = 0.0, dtype: DType) -> Tensor:
    return ops.full(shape, stored_as(value, dtype), dtype)


@paddle_op()
def _full_with_tensor(value: Number, shape: Integers, *, dtype: DType) -> Tensor:
    return _full.read(shape=shape, value=value, dtype=dtype)


@paddle_op("full_", "", overwrites="output")
def _refill(output: Tensor, *, shape: Shape, value: F64, dtype: DType) -> Tensor:
    return _full.read(shape=shape, value=value, dtype=dtype)


@paddle_op("full_like", "fill_any_like", "fill_zeros_like")
def _full_like(x: Tensor, value: Number = 0, *, dtype: DType) -> Tensor:
    return ops.full_like(x, stored_as(value, dtype or x.dtype), dtype)


@paddle_op("full_batch_size_like", "fill_constant_batch_size_like value=str_value|value")
def _full_batch_size_like(
    input: Tensor,
    *,
    shape: I32s,
    dtype: DType,
    value: F64 = 0.0,
    input_dim_idx: I32 = 0,
    output_dim_idx: I32 = 0,
) -> Tensor:
    sizes = list(shape)
    sizes[output_dim_idx] = ops.sizes_of(input)[input_dim_idx]
    return _full.read(shape=sizes, value=value, dtype=dtype)


@paddle_op()
def _empty(shape: Integers, *, dtype: DType) -> Tensor:
    return ops.empty(shape, dtype)


@paddle_op()
def _empty_like(x: Tensor, *, dtype: DType) -> Tensor:
    return ops.empty_like(x, dtype)


@writes("full")
def _write_full(shape: Any, value: Any, dtype: dtypes.dtype, place: Any = None) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().astype(dtype).reshape([]).expand(shape)
    if isinstance(value, complex) or float(value) != value:  # NaN too: Paddle cannot read it.
        return constant([value], [], dtype).expand(shape)
    value = float(stored_as(value, dtype))
    if are_plain(shape):
        return _full(shape=shape, value=value, dtype=dtype)
    return _full(shape=[], value=value, dtype=dtype).expand(shape)


writes("full_like")(lambda x, value, dtype, place: _write_full(ops.sizes_of(x), value, dtype))
writes("fill_")(lambda x, value: _write_full(ops.sizes_of(x), value, x.dtype))


@paddle_op()
def _full_int_array(*, value: I64s, dtype: DType) -> Tensor:
    return constant(value, [len(value)], dtype)


@paddle_op("assign_value", f"assign_value {_VALUES}", has_place=True)
def _assign_value(*, shape: I32s, dtype: DType, values: F64s = ()) -> Tensor:
    return constant(values, shape, dtype)


@paddle_op("assign_value_", "", overwrites="output")
def _reassign_value(output: Tensor, *, shape: I32s, dtype: DType, values: F64s = ()) -> Tensor:
    return constant(values, shape, dtype)


# Counting


@paddle_op("arange", "", has_place=True)
def _arange(start: Number, end: Number, step: Number, *, dtype: DType) -> Tensor:
    return ops.arange(start, end, step, dtype)


@paddle_op("range", "range")
def _range(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    return _arange.read(*numbers_of([start, end, step]), dtype=start.dtype)


@writes("arange")
def _write_arange(start: Any, end: Any, step: Any, dtype: dtypes.dtype, place: Any) -> Tensor:
    wide = (
        dtypes.int64
        if not dtype.is_floating_point
        else max(dtype, dtypes.float32, key=lambda x: x.itemsize)
    )
    # As operands of the result's dtype, since Paddle's kernel reads them as that.
    return _arange(*(as_tensor(each, wide).reshape([1]) for each in (start, end, step)), dtype=wide)


@paddle_op("linspace", "linspace number=Num", has_place=True)
def _linspace(start: Number, stop: Number, number: Number, *, dtype: DType) -> Tensor:
    return ops.linspace(start, stop, number, dtype)


@writes("linspace")
def _write_linspace(start: Any, stop: Any, count: Any, dtype: dtypes.dtype, place: Any) -> Tensor:
    start, stop, count = (
        as_tensor(each, dtypes.float64).reshape([]) for each in (start, stop, count)
    )
    return start + ops.arange(count) * (stop - start) / ops.maximum(count - 1, 1)


@paddle_op()
def _eye(num_rows: Number, num_columns: Number = -1, *, dtype: DType) -> Tensor:
    is_square = not isinstance(num_columns, Tensor) and num_columns == -1
    rows, columns = (stored_as(each, dtypes.int64) for each in (num_rows, num_columns))
    return ops.eye(rows, rows if is_square else columns, dtype)


writes("eye")(lambda rows, columns, *rest: ops.arange(rows).unsqueeze(1) == ops.arange(columns))


@paddle_op("one_hot", "one_hot_v2 num_classes=depth_tensor|depth")
def _one_hot(x: Tensor, num_classes: Number) -> Tensor:
    return ops.one_hot(x, num_classes)


@paddle_op("one_hot_v1", "one_hot num_classes=depth_tensor|depth")
def _one_hot_of_column(x: Tensor, num_classes: Number) -> Tensor:
    return ops.one_hot(x.squeeze(-1), num_classes)


writes("one_hot")(
    lambda x, count: _one_hot(x, x.max() + 1 if are_plain(count) and count == -1 else count)
)


@paddle_op("sequence_mask", "sequence_mask max_len=MaxLenTensor|maxlen")
def _sequence_mask(x: Tensor, max_len: Number = -1, *, out_dtype: DType) -> Tensor:
    return ops.sequence_mask(x, None if are_plain(max_len) and max_len < 0 else max_len, out_dtype)


writes("sequence_mask")(
    lambda x, maxlen, dtype: ops.arange(x.max() if maxlen is None else maxlen) < x.unsqueeze(-1)
)
