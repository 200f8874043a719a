"""Converting, reshaping and rearranging."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    F32,
    I32,
    DType,
    I32s,
    I64s,
    Integers,
    Old,
    Str,
    both_ways,
    paddle_op,
    writes,
)

# Conversion


@paddle_op("assign", "assign")
def _assign(x: Any) -> Any:
    return x


@paddle_op()
def _memcpy(x: Tensor, *, dst_place_type: I32 = 0) -> Tensor:
    return x


@paddle_op("assign_out_", "", overwrites="output")
def _assign_out(x: Tensor, output: Tensor) -> Tensor:
    return x


@paddle_op("cast", "cast dtype=out_dtype")
def _cast(x: Tensor, *, dtype: DType) -> Tensor:
    return x.astype(dtype)


both_ways("share_data_", "share_data", ours="share_data")
writes("cast")(lambda x, dtype: _cast(x, dtype=dtypes.as_dtype(dtype)))
writes("assign", "contiguous", "memcpy", "check_gradient")(lambda x, *rest: x)
writes("assign_out_")(lambda x, source: source.astype(x.dtype).expand(ops.sizes_of(x)))


@paddle_op("shape", "shape")
def _shape(input: Tensor) -> Tensor:
    return ops.shape(input).astype(dtypes.int32)


both_ways("shape64", ours="shape", input=Tensor)
both_ways("numel", "size x=Input")
writes("rank")(lambda x: ops.full([], x.ndim, dtypes.int32))


@paddle_op()
def _is_empty(x: Tensor) -> Tensor:
    return ops.is_empty(x)


# Reshaping

both_ways("reshape", "reshape2 shape=ShapeTensor|Shape|shape", "reshape", x=Tensor, shape=Integers)
writes("view_shape")(ops.reshape)
_flatten = both_ways("flatten", "flatten_contiguous_range", start_axis=I32, stop_axis=I32)


@paddle_op("flatten2", "flatten2", "flatten")
def _flatten2(x: Tensor, *, axis: I32 = 1) -> Tensor:
    sizes = ops.sizes_of(x)
    return x.reshape([math.prod(sizes[:axis]), math.prod(sizes[axis:])])


@writes("unflatten")
def _write_unflatten(x: Tensor, axis: int, shape: Any) -> Tensor:
    sizes = ops.sizes_of(x)
    return x.reshape([*sizes[:axis], *numbers_of(shape), *sizes[axis + 1 :]])


_AXES = "axis=AxesTensor|AxesTensorList|axes"
_squeeze = both_ways(
    "squeeze", f"squeeze2 {_AXES}", f"squeeze {_AXES}", x=Tensor, axis=(Integers, ())
)
both_ways("unsqueeze", f"unsqueeze2 {_AXES}", f"unsqueeze {_AXES}", x=Tensor, axis=Integers)


@writes("squeeze")
def _write_squeeze(x: Tensor, axis: Any) -> Tensor:
    named = numbers_of(axis or [])
    if not named and -1 in x.shape:
        return _squeeze(x, [])
    gone = [n for n in named if x.ndim and x.shape[n] in (1, -1)]
    gone = gone if named else [at for at, size in enumerate(x.shape) if size == 1]
    return _squeeze(x, gone) if gone else x


@paddle_op("transpose", "transpose2 perm=axis", "transpose perm=axis")
def _transpose(x: Tensor, *, perm: I32s, data_format: Old = None) -> Tensor:
    return ops.transpose(x, perm)


writes("transpose")(lambda x, perm: _transpose(x, [each % x.ndim for each in perm]))


@writes("moveaxis")
def _write_moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    sources, places = ([n % x.ndim for n in numbers_of(each)] for each in (source, destination))
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return x.transpose(order)


# Rearranging

both_ways("flip", "flip", "reverse", axis=I32s)
both_ways("tril", diagonal=(I32, 0))
both_ways("triu", diagonal=(I32, 0))
both_ways("diag", "diag_v2", offset=(I32, 0), padding_value=(F32, 0.0))
both_ways("diagonal", "diagonal x=Input", offset=(I32, 0), axis1=(I32, 0), axis2=(I32, 1))
both_ways("diag_embed", input=Tensor, offset=(I32, 0), dim1=(I32, -2), dim2=(I32, -1))
both_ways("trace", "trace x=Input", offset=(I32, 0), axis1=(I32, 0), axis2=(I32, 1))
both_ways("pixel_shuffle", upscale_factor=I32, data_format=(Str, "NCHW"))
both_ways("pixel_unshuffle", downscale_factor=I32, data_format=(Str, "NCHW"))
both_ways(
    "channel_shuffle",
    "channel_shuffle",
    "shuffle_channel groups=group",
    groups=I32,
    data_format=(Str, "NCHW"),
)
both_ways("temporal_shift", seg_num=I32, shift_ratio=(F32, 0.25), data_format=(Str, "NCHW"))
writes("rot90")(
    lambda x, k, axes: x.flip(axes[1]).transpose(*axes).rot90(k % 4 - 1, axes) if k % 4 else x
)
writes("diagflat")(lambda x, offset: ops.diag(x.flatten(), offset))


@paddle_op()
def _tril_triu(x: Tensor, *, diagonal: I32 = 0, lower: Old = False) -> Tensor:
    return (ops.tril if lower else ops.triu)(x, diagonal)


@paddle_op()
def _roll(x: Tensor, shifts: Integers, *, axis: I64s = ()) -> Tensor:
    return ops.roll(x, shifts, list(axis) or None)


writes("roll")(lambda x, shifts, axis: _roll(x, shifts, [] if axis is None else axis))
