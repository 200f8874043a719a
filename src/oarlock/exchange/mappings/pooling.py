"""Pooling."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core.dispatch import dispatch
from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import in_wide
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
    F32,
    Bool,
    I32s,
    I64s,
    Integers,
    Old,
    PaddleOp,
    Shape,
    Str,
    Unwritable,
    paddle_op,
    writes,
)
from oarlock.ops.padding_spec import spatial_padding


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
    geometry = list(kernel_size), list(strides), read_padding(paddings, padding_algorithm)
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
    return with_height(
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
    given = written_padding(padding, rank, channels_last) | {
        "kernel_size": window,
        "strides": [1] * len(window) if adaptive else with_height(strides, 1),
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
        window, given = _window(x, kernel_size, False), written_padding(padding, x.ndim - 2, False)
        if (
            channels_last
            or given["padding_algorithm"] == "SAME"
            or len(given["paddings"]) > len(window)
        ):
            raise Unwritable("its channels are last, or its padding is uneven")
        steps = [1] * len(window) if adaptive else with_height(strides, 1)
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
    geometry = list(kernel_size), list(strides), read_padding(paddings, padding_algorithm)
    return ops.lp_pool2d(x, norm_type, *geometry, ceil_mode, is_channels_last(data_format))


@writes("lp_pool2d")
@in_wide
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
