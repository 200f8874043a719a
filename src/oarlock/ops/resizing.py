"""Resizing the spatial axes by interpolation. Half tensors are interpolated in float32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import dtype_label, wide_type
from oarlock.core.op import Precision
from oarlock.core.symbols import Extent, new_size
from oarlock.ops.arguments import number
from oarlock.ops.sizing import Shape, Shaped, images_like, is_known, numbers_in, spatial


def _resized_shape(x: Shaped, size: Any, scale: Any, channels_last: bool) -> Shape:
    def scaled(old: Extent, factor: Any) -> Extent:
        if is_known(old, factor):
            return int(old * factor)
        return old * int(factor) if is_known(factor) and factor % 1 == 0 else new_size()

    old, given = spatial(x.shape, channels_last), numbers_in(scale if size is None else size)
    given *= len(old) // len(given)
    new = map(scaled, old, given) if size is None else (int(n) if is_known(n) else n for n in given)
    return images_like(x, new, channels_last)


def _declare(mode: str) -> Callable[..., Any]:
    def resize(
        x: torch.Tensor,
        size: Any,
        scale: Any,
        align_corners: bool,
        align_mode: int,
        recompute_scale: bool,
        antialias: bool,
        channels_last: bool,
    ) -> torch.Tensor:
        """Resizes to `size`, or by `scale`. Either may hold tensors."""
        is_blended = mode != "nearest"
        if is_blended and not (x.is_floating_point() or x.dtype is torch.uint8):
            raise TypeError(f"mode {mode!r} needs floats or uint8, got {dtype_label(x.dtype)}")
        source = x.movedim(-1, 1) if channels_last else x
        old = source.shape[2:]
        sizes, scales = target_sizes(old, size, scale)
        if scales is None or recompute_scale or sizes == list(old):
            scales = [new / max(each, 1) for new, each in zip(sizes, old, strict=True)]
        if mode in ("bilinear", "bicubic") and not antialias:
            # Paddle reads a lone cell at the start of its axis, not in the middle.
            scales = [math.inf if n == 1 else each for n, each in zip(sizes, scales, strict=True)]
        result = source.to(wide_type(x.dtype)) if x.is_floating_point() else source
        are_bytes = is_blended and x.dtype is torch.uint8
        result = result.double() if are_bytes else result
        result = _resized(result, mode, sizes, scales, align_corners, align_mode, antialias)
        if are_bytes:  # Paddle cuts the fraction off. A rounding error must not lose a whole step.
            result = (result + 1e-9).clamp(0, 255)
        return (result.movedim(1, -1) if channels_last else result).to(x.dtype)

    name = f"{mode}_interp"
    return internal_op(
        name=name,
        legacy=f"{name}_v2",
        precision=Precision.FLOAT32,
        sizes=_resized_shape,
        backward=mode in ("nearest", "bilinear"),
    )(resize)


RESIZERS = {
    mode: _declare(mode)
    for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic", "area")
}


def target_sizes(old: torch.Size, size: Any, scale: Any) -> tuple[list[int], list[float] | None]:
    """The new sizes, and the scales if it was those that were given."""
    scales = None
    if size is not None:
        sizes = [int(each) for each in _one_per_axis("size", size, len(old))]
    else:
        scales = [float(each) for each in _one_per_axis("scale_factor", scale, len(old))]
        if not all(0 < each < math.inf for each in scales):
            raise ValueError(f"scale_factor must be positive, got {scales}")
        sizes = [int(each * factor) for each, factor in zip(old, scales, strict=True)]
    if min(sizes) < 1:
        raise ValueError(f"cannot resize {list(old)} to {sizes}: each size must be at least 1")
    return sizes, scales


def _one_per_axis(name: str, given: Any, rank: int) -> list[Any]:
    if isinstance(given, torch.Tensor):
        given = given.reshape(-1).tolist()
    values = [number(each) for each in (given if isinstance(given, list | tuple) else [given])]
    if len(values) not in (1, rank):
        raise ValueError(f"{name} must be one number or {rank}, got {values}")
    return values * (rank // len(values))


def _resized(
    x: torch.Tensor,
    mode: str,
    sizes: list[int],
    scales: list[float],
    align_corners: bool,
    align_mode: int,
    antialias: bool,
) -> torch.Tensor:
    if mode == "area":
        return F.interpolate(x, sizes, mode=mode)
    # PyTorch's kernels overlook the scale of an axis that keeps or doubles its size.
    axes = list(zip(x.shape[2:], sizes, scales, strict=True))
    is_overlooked = any(new in (old, 2 * old) and old * scale != new for old, new, scale in axes)
    kernel = getattr(torch.ops.aten, _kernel_name(mode, len(sizes), antialias))
    if mode == "nearest":
        # On `meta` tensors, PyTorch's kernel fails for an empty batch.
        if x.is_floating_point() and len(x) and not is_overlooked:
            return kernel(x, sizes, *scales)
    elif mode == "bicubic" or align_corners or antialias or not (align_mode or is_overlooked):
        return kernel(x, sizes, align_corners, *scales)
    shift = 0.0 if mode == "nearest" or align_mode else 0.5
    position_type = torch.promote_types(x.dtype, torch.float32)
    for axis, (old, new, scale) in enumerate(axes, start=2):
        cells = torch.arange(new, dtype=position_type, device=x.device)
        positions = ((cells + shift) * (1 / scale) - shift).clamp(0, old - 1)
        x = (
            x.index_select(axis, positions.long())
            if mode == "nearest"
            else _between(x, axis, positions)
        )
    return x


def _kernel_name(mode: str, rank: int, antialias: bool) -> str:
    return f"_upsample_{mode}2d_aa" if antialias else f"upsample_{mode}{rank}d"


def _between(x: torch.Tensor, axis: int, positions: torch.Tensor) -> torch.Tensor:
    """`x` between its cells along one axis."""
    below, above = (x.index_select(axis, each.long()) for each in (positions, positions.ceil()))
    return below.lerp(above, positions.frac().reshape(-1, *[1] * (x.ndim - axis - 1)))
