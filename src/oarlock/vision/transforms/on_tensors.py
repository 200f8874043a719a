"""The transforms of a [..., channels, height, width] tensor, written in ops.

Pixels run from 0 to 255, or from 0 to 1 in a floating image whose values are all below 2.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.vision.transforms import geometry

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "area")
_LUMINANCE = (0.2989, 0.5870, 0.1140)


def size(img: Tensor) -> tuple[int, int]:
    if -1 in img.shape[-2:]:
        raise ValueError(f"this transform needs a known height and width, got {list(img.shape)}")
    return img.shape[-2], img.shape[-1]


def resize(img: Tensor, height: int, width: int, interpolation: str) -> Tensor:
    return _like(img, F.interpolate(_as_batch(img), [height, width], mode=interpolation))


def crop(img: Tensor, top: int, left: int, height: int, width: int) -> Tensor:
    return img[..., top : top + height, left : left + width]


def flip(img: Tensor, is_vertical: bool) -> Tensor:
    return img.flip([-2 if is_vertical else -1])


def pad(img: Tensor, sides: tuple[int, ...], fill: Any, mode: Any) -> Tensor:
    left, top, right, bottom = sides
    rows, columns = (
        np.pad(np.arange(length), widths, "edge" if mode == "constant" else mode)
        for length, widths in zip(size(img), [(top, bottom), (left, right)], strict=True)
    )
    padded = img.index_select(_beside(img, rows), -2).index_select(_beside(img, columns), -1)
    if mode != "constant":
        return padded
    is_inside = np.pad(np.ones(size(img), bool), [(top, bottom), (left, right)])
    return ops.where(_beside(img, is_inside), padded, per_channel(img, fill))


def rotate(
    img: Tensor, angle: float, interpolation: str, expand: bool, center: Any, fill: Any
) -> Tensor:
    source_of, new_size = geometry.rotation(size(img), angle, center, expand)
    return warp(img, source_of, interpolation, fill, new_size)


def warp(
    img: Tensor,
    source_of: geometry.Matrix,
    interpolation: str,
    fill: Any,
    new_size: tuple[int, int] | None = None,
) -> Tensor:
    batch = _as_batch(img)
    rows, columns = np.indices(new_size or size(img)) + 0.5
    points = np.stack([columns, rows, np.ones_like(rows)], -1) @ source_of.T
    grid = 2 * points[..., :2] / points[..., 2:] / size(img)[::-1] - 1
    grids = _beside(img, grid, batch.dtype).expand([ops.sizes_of(batch)[0], *grid.shape])
    # A channel of ones says how much of each new pixel lay inside the image.
    marked = ops.concat([batch, ops.ones_like(batch[:, :1])], axis=1)
    sampled = F.grid_sample(marked, grids, interpolation, "zeros", False)
    pixels, inside = sampled[:, :-1], sampled[:, -1:]
    return _like(img, pixels * inside + per_channel(batch, fill) * (1 - inside))


def erase(img: Tensor, rows: slice, columns: slice, value: Any, inplace: bool) -> Tensor:
    img = img if inplace else img.clone()
    img[..., rows, columns] = value
    return img


def to_grayscale(img: Tensor, channels: int) -> Tensor:
    return ops.concat([_grey(img).astype(img.dtype)] * channels, axis=-3)


def adjust_brightness(img: Tensor, factor: float) -> Tensor:
    return _blended(img, 0.0, factor)


def adjust_contrast(img: Tensor, factor: float) -> Tensor:
    return _blended(img, _grey(img).mean([-3, -2, -1], keepdim=True), factor)


def adjust_saturation(img: Tensor, factor: float) -> Tensor:
    return _blended(img, _grey(img), factor)


def adjust_hue(img: Tensor, turn: float) -> Tensor:
    if _is_grey(img):
        return img
    pixels = _floating(img)
    red, green, blue = ops.split(pixels, 3, axis=-3)
    value = pixels.max(-3, keepdim=True)
    chroma = value - pixels.min(-3, keepdim=True)
    spread = ops.where(chroma == 0, 1.0, chroma)
    sixths = ops.where(green == value, (blue - red) / spread + 2, (red - green) / spread + 4)
    sixths = ops.where(red == value, (green - blue) / spread, sixths)
    # Each channel follows one trapezoid around the circle of hues, at its own offset.
    around = (sixths + 6 * turn + per_channel(pixels, (5, 3, 1))) % 6
    return _rounded(img, value - chroma * ops.minimum(around, 4 - around).clip(0, 1))


def per_channel(img: Tensor, values: Any) -> Tensor:
    """One number, or one for each channel, as a tensor that broadcasts to `img`."""
    return _beside(img, np.reshape(values, (-1, 1, 1)), img.dtype)


def _beside(img: Tensor, values: Any, dtype: Any = None) -> Tensor:
    return ops.to_tensor(values, dtype, img.place)


def _floating(img: Tensor) -> Tensor:
    return img if img.dtype is dtypes.float64 else img.astype("float32")


def _as_batch(img: Tensor) -> Tensor:
    return _floating(img if img.ndim == 4 else img[None])


def _like(img: Tensor, batch: Tensor) -> Tensor:
    return _rounded(img, batch if img.ndim == 4 else batch[0])


def _rounded(img: Tensor, pixels: Tensor) -> Tensor:
    if img.dtype is dtypes.uint8:
        pixels = pixels.clip(0, 255)
    return (pixels if img.is_floating_point() else pixels.round()).astype(img.dtype)


def _is_grey(img: Tensor) -> bool:
    if img.shape[-3] not in (1, 3):
        raise ValueError(f"the image must have 1 or 3 channels, got shape {list(img.shape)}")
    return img.shape[-3] == 1


def _grey(img: Tensor) -> Tensor:
    pixels = _floating(img)
    return (
        pixels
        if _is_grey(img)
        else (pixels * per_channel(pixels, _LUMINANCE)).sum(-3, keepdim=True)
    )


def _blended(img: Tensor, other: Tensor | float, factor: float) -> Tensor:
    mixed = (_floating(img) - other) * factor + other
    if img.is_floating_point():
        runs_to_one = (img < 2).all([-3, -2, -1], keepdim=True)
        mixed = ops.where(runs_to_one, mixed.clip(max=1), mixed)
    return mixed.clip(0, 255).astype(img.dtype)
