"""Convolution, and turning windows into columns."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core.dispatch import dispatch
from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.windows import (
    as_images,
    is_channels_last,
    layout,
    read_padding,
    with_height,
    written_padding,
)
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    I32,
    I32s,
    Integers,
    Str,
    paddle_op,
    writes,
)
from oarlock.ops.arguments import are_plain
from oarlock.ops.padding_spec import per_axis


def _geometry(weight: Tensor, stride: Any, padding: Any, dilation: Any, channels_last: bool) -> Any:
    rank = weight.ndim - 2
    return written_padding(padding, rank, channels_last) | {
        "filter": weight.unsqueeze(2) if rank == 1 else weight,
        "strides": with_height(per_axis(stride, rank, "stride"), 1),
        "dilations": with_height(per_axis(dilation, rank, "dilation"), 1),
        "data_format": layout(rank, channels_last),
    }


def _declare_convolution(name: str) -> None:
    @paddle_op(name)
    def op(
        input: Tensor,
        filter: Tensor,
        *,
        strides: I32s,
        paddings: I32s,
        padding_algorithm: Str = "EXPLICIT",
        dilations: I32s = (1,),
        groups: I32 = 1,
        data_format: Str = "NCHW",
    ) -> Tensor:
        gaps = 1 if padding_algorithm == "SAME" or max(dilations) == 1 else list(dilations)
        geometry = list(strides), read_padding(paddings, padding_algorithm), gaps
        return dispatch(
            OPS[name], [input, filter, *geometry, groups, is_channels_last(data_format)]
        )

    @writes(name)
    def write(x: Tensor, weight: Tensor, *options: Any) -> Tensor:
        *geometry, groups, channels_last = options
        given = _geometry(weight, *geometry, channels_last)  # type: ignore[call-arg]
        return as_images(x, channels_last, lambda images: op(images, groups=groups, **given))


for _name in ("conv2d", "depthwise_conv2d", "conv3d"):
    _declare_convolution(_name)


def _transposed(
    x: Tensor,
    filter: Tensor,
    output_size: Integers = (),
    *,
    strides: I32s,
    paddings: I32s,
    output_padding: I32s = (),
    padding_algorithm: Str = "EXPLICIT",
    groups: I32 = 1,
    dilations: I32s = (1,),
    data_format: Str = "NCHW",
) -> Tensor:
    gaps = 1 if padding_algorithm == "SAME" or max(dilations) == 1 else list(dilations)
    geometry = list(strides), read_padding(paddings, padding_algorithm), gaps
    extra = list(output_padding) or 0, list(output_size) or None
    convolve = ops.conv2d_transpose if x.ndim == 4 else ops.conv3d_transpose
    return convolve(x, filter, *geometry, groups, is_channels_last(data_format), *extra)


_conv2d_transpose = paddle_op("conv2d_transpose", "conv2d_transpose x=Input")(_transposed)
paddle_op("depthwise_conv2d_transpose", "depthwise_conv2d_transpose x=Input")(_transposed)


@paddle_op("conv3d_transpose", "conv3d_transpose x=Input")
def _conv3d_transpose(
    x: Tensor,
    filter: Tensor,
    *,
    strides: I32s,
    paddings: I32s,
    output_padding: I32s = (),
    output_size: I32s = (),
    padding_algorithm: Str = "EXPLICIT",
    groups: I32 = 1,
    dilations: I32s = (1,),
    data_format: Str = "NCDHW",
) -> Tensor:
    return _transposed(**locals())


@writes("conv2d_transpose", "conv3d_transpose")
def _write_transposed(x: Tensor, weight: Tensor, *options: Any) -> Tensor:
    *geometry, groups, channels_last, output_padding, output_size = options
    rank, given = weight.ndim - 2, _geometry(weight, *geometry, channels_last)  # type: ignore[call-arg]
    name, extra = (
        ("output_padding", output_padding) if output_size is None else ("output_size", output_size)
    )
    extra = numbers_of(extra)
    given[name] = with_height(extra * (rank // len(extra)), int(output_size is not None))
    given["data_format"] = layout(2, channels_last)  # Paddle's op knows no other names.
    op = _conv3d_transpose if rank == 3 else _conv2d_transpose
    return as_images(x, channels_last, lambda images: op(images, groups=groups, **given))


@paddle_op()
def _unfold(
    x: Tensor, *, kernel_sizes: I32s, strides: I32s, paddings: I32s, dilations: I32s
) -> Any:
    return ops.im2col(x, kernel_sizes, strides, paddings, dilations)


@paddle_op()
def _fold(
    x: Tensor,
    *,
    output_sizes: I32s,
    kernel_sizes: I32s,
    strides: I32s,
    paddings: I32s,
    dilations: I32s,
) -> Tensor:
    return ops.col2im(x, output_sizes, kernel_sizes, strides, paddings, dilations)


writes("im2col")(_unfold)


@writes("col2im")
def _write_fold(
    x: Tensor, size: Any, window: Any, stride: Any, padding: Any, dilation: Any
) -> Tensor:
    height, width = numbers_of(size)
    if are_plain(height, width):
        return _fold(x, [height, width], window, stride, padding, dilation)
    # Unfolding each cell's number says where each element belongs. Padding gets number zero.
    cells = ops.arange(1, height * width + 1, dtype="float64").reshape([1, 1, height, width])
    places = (
        ops.im2col(cells, window, stride, padding, dilation).astype("int64").reshape([1, 1, -1])
    )
    columns = x.unflatten(1, [-1, math.prod(window)]).flatten(2)
    images = ops.zeros([*ops.sizes_of(columns)[:2], height * width + 1], x.dtype)
    return images.put_along_axis(places, columns, 2, "add")[..., 1:].unflatten(2, [height, width])
