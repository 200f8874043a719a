"""Interpolation and warping."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import as_tensor
from oarlock.exchange.mappings.windows import as_images, is_channels_last, layout
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    I32,
    Bool,
    F64s,
    Integers,
    Str,
    Tensors,
    Unwritable,
    both_ways,
    paddle_op,
    writes,
)
from oarlock.ops.arguments import are_plain
from oarlock.ops.resizing import RESIZERS

_SPELLING = "data_format=data_layout scale_tensor=Scale scale=scale"


def _spatial_sizes(x: Tensor, channels_last: bool) -> list[Any]:
    return ops.sizes_of(x)[1:-1] if channels_last else ops.sizes_of(x)[2:]


def _scaled_sizes(x: Tensor, scale: Any, channels_last: bool) -> list[Any]:
    old, factors = _spatial_sizes(x, channels_last), numbers_of(scale)
    products = (a * b for a, b in zip(old, factors * (len(old) // len(factors)), strict=True))
    return [
        each.astype(dtypes.int64) if isinstance(each, Tensor) else int(each) for each in products
    ]


def _nearest_between_corners(x: Tensor, sizes: list[Any], channels_last: bool) -> Tensor:
    pairs = zip(_spatial_sizes(x, channels_last), sizes, strict=True)
    for axis, (old, new) in enumerate(pairs, start=2 - channels_last):
        step = (as_tensor(old, dtypes.float32) - 1) / (as_tensor(new, dtypes.float32) - 1).clip(1)
        x = x.index_select(
            (ops.arange(new, dtype="float32") * step + 0.5).astype(dtypes.int64), axis
        )
    return x


def _is_wide(factor: Any) -> bool:
    return isinstance(factor, Tensor) and factor.dtype is dtypes.float64


def _narrowed(factor: Any, old: Any) -> Tensor:
    """Paddle takes a factor in float32, where rounding it could change the size that it gives."""
    factor, old = as_tensor(factor, dtypes.float64), as_tensor(old, dtypes.float64)
    rounded = factor.astype(dtypes.float32).astype(dtypes.float64)
    missing = (old * factor).floor() - (old * rounded).floor()
    return (rounded * (1 + missing * 2.0**-23)).astype(dtypes.float32)


def _nearest_by_factors(x: Tensor, factors: list[Any], channels_last: bool) -> Tensor:
    """Reads the cells that we read, which a factor in float32 may miss by one."""
    old, scales = (
        ops.stack([as_tensor(each, dtypes.float64) for each in numbers])
        for numbers in (_spatial_sizes(x, channels_last), factors)
    )
    new = (old * scales).floor()
    steps = ops.where((old == new).all(), 1.0, 1 / scales).astype(dtypes.float32)
    for at in range(x.ndim - 2):
        cells = ops.arange(new[at].astype(dtypes.int64)).astype(dtypes.float32) * steps[at]
        last = old[at].astype(dtypes.int64) - 1
        x = x.index_select(ops.minimum(cells.astype(dtypes.int64), last), at + 2 - channels_last)
    return x


def _declare(mode: str) -> None:
    name = f"{mode}_interp"

    @paddle_op(name, f"{name}_v2 {_SPELLING}", f"{name} {_SPELLING}")
    def op(
        x: Tensor,
        out_size: Tensor | None = None,
        size_tensor: Tensors | None = None,
        scale_tensor: Tensor | None = None,
        *,
        data_format: Str = "NCHW",
        out_d: I32 = -1,
        out_h: I32 = -1,
        out_w: I32 = -1,
        scale: F64s = (),
        interp_method: Str = mode,
        align_corners: Bool = True,
        align_mode: I32 = 1,
    ) -> Tensor:
        channels_last, rank = is_channels_last(data_format), x.ndim - 2
        factors = (
            [each for each in scale if each > 0]
            if scale_tensor is None
            else numbers_of(scale_tensor)
        )
        if size_tensor or out_size is not None or not factors:
            given = size_tensor or ([out_d, out_h, out_w][-rank:] if out_size is None else out_size)
            sizes, factors = numbers_of(given), []
        else:
            sizes, factors = None, factors[:rank]
        if interp_method == "nearest" and align_corners:
            return _nearest_between_corners(
                x, sizes or _scaled_sizes(x, factors, channels_last), channels_last
            )
        options = align_corners, align_mode, False, False, channels_last
        return RESIZERS[interp_method](x, sizes, factors or None, *options)

    @writes(name)
    def write(x: Tensor, size: Any, scale: Any, *options: Any) -> Tensor:
        align_corners, align_mode, recompute_scale, antialias, channels_last = options
        if antialias:
            raise Unwritable("with antialias")
        rank = x.ndim - 2
        if size is None and recompute_scale:
            size = _scaled_sizes(x, scale, channels_last)
        numbers = numbers_of(scale if size is None else size)
        numbers *= rank // len(numbers)
        if size is None and any(map(_is_wide, numbers)):
            if mode == "nearest":
                return _nearest_by_factors(x, numbers, channels_last)
            numbers = [*map(_narrowed, numbers, _spatial_sizes(x, channels_last))]
        if mode == "nearest" and rank == 1:
            numbers = [1, *numbers]
        given: dict[str, Any] = {
            "align_corners": align_corners and mode != "nearest",
            "align_mode": align_mode,
        }
        given["data_format"] = layout(rank, channels_last)
        if are_plain(numbers) and size is None:
            given["scale"] = numbers
        elif are_plain(numbers):
            given |= zip(("out_w", "out_h", "out_d"), map(int, reversed(numbers)), strict=False)
        else:
            dtype = dtypes.float32 if size is None else dtypes.int32
            listed = ops.stack([as_tensor(each, dtype) for each in numbers])
            given["scale_tensor" if size is None else "out_size"] = listed
        if rank == 3:  # Paddle's types take the channels of a volume to be last, whatever it says.
            return (
                op(x.moveaxis(-1, 1), **given | {"data_format": "NCHW"}).moveaxis(1, -1)
                if channels_last
                else op(x, **given | {"data_format": "NCHW"})
            )
        if mode == "nearest":
            return as_images(x, channels_last, lambda images: op(images, **given))
        return op(x, **given)


for _mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic"):
    _declare(_mode)


@writes("area_interp")
def _write_area(x: Tensor, size: Any, scale: Any, *options: Any) -> Tensor:
    sizes = _scaled_sizes(x, scale, options[-1]) if size is None else numbers_of(size)
    sizes *= (x.ndim - 2) // len(sizes)
    pool = ops.pool3d if x.ndim == 5 else ops.pool2d
    return pool(x, "avg", sizes, [1] * len(sizes), 0, False, options[-1], True)


both_ways(
    "grid_sample",
    "grid_sampler",
    x=Tensor,
    grid=Tensor,
    mode=(Str, "bilinear"),
    padding_mode=(Str, "zeros"),
    align_corners=(Bool, True),
)
both_ways(
    "affine_grid",
    "affine_grid input=Theta",
    input=Tensor,
    output_shape=Integers,
    align_corners=(Bool, True),
)
