"""Convolution, pooling and padding. A sequence is written as an image of height one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock import ops
from oarlock.core.dispatch import dispatch
from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    F32,
    F64,
    I32,
    Bool,
    I32s,
    I64s,
    Integers,
    Number,
    Old,
    PaddleOp,
    Shape,
    Str,
    Unwritable,
    paddle_op,
    writes,
)
from oarlock.ops.arguments import are_plain
from oarlock.ops.padding_spec import per_axis, spatial_padding

_LAYOUTS = {2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def is_channels_last(data_format: str) -> bool:
    return data_format in ("NLC", "NWC", "NHWC", "NDHWC")


def layout(rank: int, channels_last: bool) -> str:
    return _LAYOUTS[max(rank, 2)][channels_last]


def as_images(x: Tensor, channels_last: bool, write: Callable[[Tensor], Any]) -> Any:
    """What `write` gives for `x`, which gets a height for the while if it has none."""
    if x.ndim > 3:
        return write(x)
    results = write(x.unsqueeze(2 - channels_last))
    if isinstance(results, Tensor):
        return results.squeeze(2 - channels_last)
    return [each.squeeze(2 - channels_last) for each in results]


def _raised(values: Sequence[Any], filling: int) -> list[Any]:
    return [filling] * (2 - len(values)) + list(values)


def _padding(paddings: Sequence[int], algorithm: str) -> Any:
    return list(paddings) if algorithm == "EXPLICIT" else algorithm


def _written_padding(padding: Any, rank: int, channels_last: bool) -> dict[str, Any]:
    if isinstance(padding, str):
        return {"paddings": [0] * max(rank, 2), "padding_algorithm": padding.upper()}
    ones = [1] * rank
    pairs = [(0, 0)] * (2 - rank) + spatial_padding(padding, ones, ones, ones, ones, channels_last)
    is_even = all(before == after for before, after in pairs)
    cells = [before for before, _ in pairs] if is_even else [n for pair in pairs for n in pair]
    return {"paddings": cells, "padding_algorithm": "EXPLICIT"}


# Convolution


def _geometry(weight: Tensor, stride: Any, padding: Any, dilation: Any, channels_last: bool) -> Any:
    rank = weight.ndim - 2
    return _written_padding(padding, rank, channels_last) | {
        "filter": weight.unsqueeze(2) if rank == 1 else weight,
        "strides": _raised(per_axis(stride, rank, "stride"), 1),
        "dilations": _raised(per_axis(dilation, rank, "dilation"), 1),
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
        geometry = list(strides), _padding(paddings, padding_algorithm), gaps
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
    geometry = list(strides), _padding(paddings, padding_algorithm), gaps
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
    given[name] = _raised(extra * (rank // len(extra)), int(output_size is not None))
    given["data_format"] = layout(2, channels_last)  # Paddle's op knows no other names.
    op = _conv3d_transpose if rank == 3 else _conv2d_transpose
    return as_images(x, channels_last, lambda images: op(images, groups=groups, **given))


# Pooling


@paddle_op("pool2d", "pool2d kernel_size=ksize")
def _pool2d(
    x: Tensor,
    kernel_size: Integers,
    *,
    strides: I64s = (1, 1),
    paddings: I64s = (0, 0),
    ceil_mode: Bool = False,
    exclusive: Bool = True,
    data_format: Str = "NCHW",
    pooling_type: Str,
    global_pooling: Bool = False,
    adaptive: Bool = False,
    padding_algorithm: Str = "EXPLICIT",
) -> Tensor:
    if pooling_type not in ("max", "avg"):
        raise ValueError(f"there is no pooling type {pooling_type!r}")
    pool, ones = ops.pool2d if x.ndim == 4 else ops.pool3d, [1] * (x.ndim - 2)
    channels_last = is_channels_last(data_format)
    if global_pooling or adaptive:
        sizes = ones if global_pooling else list(kernel_size)
        return pool(x, pooling_type, sizes, ones, 0, False, channels_last, True)
    geometry = list(kernel_size), list(strides), _padding(paddings, padding_algorithm)
    return pool(x, pooling_type, *geometry, ceil_mode, channels_last, False, exclusive)


@paddle_op("pool3d", "pool3d kernel_size=ksize")
def _pool3d(
    x: Tensor,
    *,
    kernel_size: I64s,
    strides: I64s = (1, 1, 1),
    paddings: I64s = (0, 0, 0),
    ceil_mode: Bool = False,
    exclusive: Bool = True,
    data_format: Str = "NCDHW",
    pooling_type: Str,
    global_pooling: Bool = False,
    adaptive: Bool = False,
    padding_algorithm: Str = "EXPLICIT",
) -> Tensor:
    return _pool2d.read(**locals())


def _window(x: Tensor, kernel_size: Any, channels_last: bool) -> list[Any]:
    """An adaptive pool keeps the size of an axis for which it is given None."""
    sizes = ops.sizes_of(x)[1:-1] if channels_last else ops.sizes_of(x)[2:]
    return _raised(
        [old if new is None else new for old, new in zip(sizes, kernel_size, strict=True)], 1
    )


@writes("pool2d", "pool3d")
def _write_pool(
    x: Tensor, kind: str, kernel_size: Any, strides: Any, padding: Any, *flags: bool
) -> Any:
    ceil_mode, channels_last, adaptive, exclusive = flags
    if adaptive and kind == "max":  # Paddle's op gives wrong numbers for this.
        pool = ops.max_pool3d_with_index if x.ndim == 5 else ops.max_pool2d_with_index
        return pool(x, kernel_size, strides, 0, False, channels_last, True)[0]
    rank, window = x.ndim - 2, _window(x, kernel_size, channels_last)
    given = _written_padding(padding, rank, channels_last) | {
        "kernel_size": window,
        "strides": [1] * len(window) if adaptive else _raised(strides, 1),
        "data_format": layout(rank, channels_last),
        "pooling_type": kind,
        "ceil_mode": ceil_mode,
        "exclusive": exclusive,
        "adaptive": adaptive,
    }
    return as_images(
        x, channels_last, lambda images: (_pool3d if rank == 3 else _pool2d)(images, **given)
    )


def _declare_indexed_pool(name: str) -> PaddleOp:
    @paddle_op(name, f"{name} kernel_size=ksize -> Out Mask")
    def op(
        x: Tensor,
        *,
        kernel_size: I32s,
        strides: I32s,
        paddings: I32s,
        global_pooling: Bool = False,
        adaptive: Bool = False,
        ceil_mode: Bool = False,
    ) -> Any:
        window = [1] * len(kernel_size) if global_pooling else list(kernel_size)
        options = list(strides), list(paddings), ceil_mode, False, adaptive or global_pooling
        return tuple(dispatch(OPS[name], [x, window, *options]))

    @writes(name)
    def write(x: Tensor, kernel_size: Any, strides: Any, padding: Any, *flags: bool) -> Any:
        ceil_mode, channels_last, adaptive = flags
        if channels_last and isinstance(padding, int):
            found = write(
                x.moveaxis(-1, 1), kernel_size, strides, padding, ceil_mode, False, adaptive
            )
            return [each.moveaxis(1, -1) for each in found]
        window, given = _window(x, kernel_size, False), _written_padding(padding, x.ndim - 2, False)
        if (
            channels_last
            or given["padding_algorithm"] == "SAME"
            or len(given["paddings"]) > len(window)
        ):
            raise Unwritable("its channels are last, or its padding is uneven")
        steps = [1] * len(window) if adaptive else _raised(strides, 1)
        options = window, steps, given["paddings"], False, adaptive, ceil_mode
        return as_images(x, False, lambda images: op(images, *options))

    return op


_declare_indexed_pool("max_pool2d_with_index")
_declare_indexed_pool("max_pool3d_with_index")


@paddle_op("lp_pool2d", "lp_pool2d kernel_size=KernelSizeTensor|KernelSizeTensorList|kernel_size")
def _lp_pool2d(
    x: Tensor,
    *,
    kernel_size: Shape,
    strides: I64s,
    paddings: I64s,
    ceil_mode: Bool,
    exclusive: Bool,
    data_format: Str,
    pooling_type: Str,
    padding_algorithm: Str,
    norm_type: F32,
) -> Tensor:
    geometry = list(kernel_size), list(strides), _padding(paddings, padding_algorithm)
    return ops.lp_pool2d(x, norm_type, *geometry, ceil_mode, is_channels_last(data_format))


@writes("lp_pool2d")
def _write_lp_pool(
    x: Tensor, power: float, window: Any, strides: Any, padding: Any, *flags: bool
) -> Any:
    ceil_mode, channels_last = flags
    if ceil_mode:
        raise Unwritable("with ceil_mode")
    means = ops.pool2d(
        x**power, "avg", window, strides, padding, False, channels_last, False, False
    )
    return (means * math.prod(window)) ** (1 / power)


@paddle_op("unpool", "unpool padding=paddings")
def _unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Integers,
    *,
    ksize: I32s,
    strides: I32s,
    padding: I32s,
    data_format: Str = "NCHW",
    unpooling_type: Old = "max",
) -> Tensor:
    return ops.unpool(x, indices, list(ksize), list(strides), list(padding), output_size)


@writes("unpool")
def _write_unpool(
    x: Tensor, indices: Tensor, window: Any, strides: Any, padding: Any, sizes: Any
) -> Any:
    ones, old = [1] * len(window), ops.sizes_of(x)
    axes = zip(
        old[2:],
        window,
        strides,
        spatial_padding(padding, ones, ones, ones, ones, False),
        strict=True,
    )
    usual = [(size - 1) * step + width - sum(pair) for size, width, step, pair in axes]
    sizes = usual if sizes is None else numbers_of(sizes)[-len(window) :]
    cells = ops.zeros([*old[:2], math.prod(sizes)], x.dtype)
    return cells.put_along_axis(indices.flatten(2), x.flatten(2), 2).reshape([*old[:2], *sizes])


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


# Padding


@paddle_op()
def _pad(x: Tensor, pad_value: Number = 0.0, *, paddings: I32s) -> Tensor:
    pairs = [paddings[at : at + 2] for at in range(0, len(paddings), 2)]
    return ops.pad(x, [cells for pair in reversed(pairs) for cells in pair], "constant", pad_value)


@paddle_op("pad3d", "pad3d pad_value=value")
def _pad3d(
    x: Tensor,
    paddings: Integers,
    *,
    mode: Str = "constant",
    pad_value: F64 = 0.0,
    data_format: Str = "NCDHW",
) -> Tensor:
    return ops.pad(x, paddings, mode, pad_value, is_channels_last(data_format))


@paddle_op()
def _pad2d(
    x: Tensor,
    paddings: Integers,
    *,
    mode: Str = "constant",
    pad_value: F64 = 0.0,
    data_format: Str = "NCHW",
) -> Tensor:
    cells, mode = [*paddings[2:], *paddings[:2]], "replicate" if mode == "edge" else mode
    return ops.pad(x, cells, mode, pad_value, is_channels_last(data_format))


@writes("pad")
def _write_pad(x: Tensor, amounts: Any, mode: str, value: Any, channels_last: bool) -> Tensor:
    cells = numbers_of(amounts)
    if channels_last:
        return _write_pad(x.moveaxis(-1, 1), cells, mode, value, False).moveaxis(1, -1)
    pairs = {x.ndim - 1 - at // 2: cells[at : at + 2] for at in range(0, len(cells), 2)}
    if mode == "constant" and all(isinstance(each, int) and each >= 0 for each in cells):
        return _pad(x, value, [n for axis in range(x.ndim) for n in pairs.get(axis, (0, 0))])
    if mode != "constant":
        added = list(range(5 - x.ndim)) if len(pairs) == x.ndim - 1 else list(range(2, 7 - x.ndim))
        padded = _pad3d(x.unsqueeze(added), [*cells, *[0] * (6 - len(cells))], mode)
        return padded.squeeze(added) if added else padded
    for axis, pair in pairs.items():  # A negative amount crops.
        sizes, (before, after) = ops.sizes_of(x), (ops.to_tensor(each) for each in pair)
        borders = [
            ops.full([*sizes[:axis], n.clip(0), *sizes[axis + 1 :]], value, x.dtype)
            for n in (before, after)
        ]
        x = ops.concat([borders[0], x, borders[1]], axis)
        start = (-before).clip(0)
        x = ops.slice(x, [axis], [start], [start + sizes[axis] + before + after])
    return x
