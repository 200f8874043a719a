"""The transforms of an [height, width] or [height, width, channels] array.

Those that resample or change the colour space use OpenCV, as Paddle's do. Changes of colour take
pixels to run from 0 to 255, but see `_white`.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from oarlock.vision.images import library
from oarlock.vision.transforms import geometry

Array: TypeAlias = npt.NDArray[Any]

_FLAGS = {
    "nearest": "INTER_NEAREST",
    "bilinear": "INTER_LINEAR",
    "area": "INTER_AREA",
    "bicubic": "INTER_CUBIC",
    "lanczos": "INTER_LANCZOS4",
}
INTERPOLATIONS = tuple(_FLAGS)
# Paddle's contrast for arrays turns about this grey level, and not about the image's mean.
_PIVOT = 74


def size(img: Array) -> tuple[int, int]:
    return img.shape[0], img.shape[1]


def resize(img: Array, height: int, width: int, interpolation: str) -> Array:
    cv2 = library("cv2")
    resized = cv2.resize(img, (width, height), interpolation=getattr(cv2, _FLAGS[interpolation]))
    return resized.reshape(height, width, *img.shape[2:])


def crop(img: Array, top: int, left: int, height: int, width: int) -> Array:
    return img[top : top + height, left : left + width]


def flip(img: Array, is_vertical: bool) -> Array:
    return np.flip(img, 0 if is_vertical else 1).copy()


def pad(img: Array, sides: tuple[int, ...], fill: Any, mode: Any) -> Array:
    left, top, right, bottom = sides
    padded = np.pad(img, [(top, bottom), (left, right), (0, 0)][: img.ndim], mode)
    if mode == "constant":
        padded[...] = fill
        crop(padded, top, left, *size(img))[...] = img
    return padded


def rotate(
    img: Array, angle: float, interpolation: str, expand: bool, center: Any, fill: Any
) -> Array:
    source_of, new_size = geometry.rotation(size(img), angle, center, expand)
    return warp(img, source_of, interpolation, fill, new_size)


def warp(
    img: Array,
    source_of: geometry.Matrix,
    interpolation: str,
    fill: Any,
    new_size: tuple[int, int] | None = None,
) -> Array:
    cv2 = library("cv2")
    height, width = new_size or size(img)
    is_affine = not source_of[2, :2].any()
    warped = (cv2.warpAffine if is_affine else cv2.warpPerspective)(
        img,
        source_of[:2] if is_affine else source_of,
        (width, height),
        flags=getattr(cv2, _FLAGS[interpolation]) | cv2.WARP_INVERSE_MAP,
        borderValue=tuple(fill) if np.ndim(fill) else (fill,) * 4,
    )
    return warped.reshape(height, width, *img.shape[2:])


def erase(img: Array, rows: slice, columns: slice, value: Any, inplace: bool) -> Array:
    img = img if inplace else img.copy()
    img[rows, columns] = value
    return img


def to_grayscale(img: Array, channels: int) -> Array:
    cv2 = library("cv2")
    pixels = img if img.dtype == np.uint8 else img.astype(np.float32)
    grey = img if _is_grey(img) else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(img.dtype)
    return grey.reshape(*size(img), 1).repeat(channels, axis=2)


def adjust_brightness(img: Array, factor: float) -> Array:
    return _blended(img, 0, factor)


def adjust_contrast(img: Array, factor: float) -> Array:
    return _blended(img, _PIVOT * _white(img) / 255, factor)


def adjust_saturation(img: Array, factor: float) -> Array:
    return img if _is_grey(img) else _blended(img, to_grayscale(img, 1), factor)


def adjust_hue(img: Array, turn: float) -> Array:
    if _is_grey(img):
        return img
    cv2 = library("cv2")
    # Paddle reads the channels as BGR here.
    if _white(img) != 255:
        hsv = cv2.cvtColor(img.astype(np.float32) / _white(img), cv2.COLOR_BGR2HSV)
        hsv[..., 0] = (hsv[..., 0] + 360 * turn) % 360
        return (cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR).clip(0, 1) * _white(img)).astype(img.dtype)
    hsv = cv2.cvtColor(img.clip(0, 255).astype(np.uint8), cv2.COLOR_BGR2HSV_FULL)
    hsv[..., 0] = turned_hues(turn)[hsv[..., 0]]
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL).astype(img.dtype)


def turned_hues(turn: float) -> Array:
    """What each 8-bit hue becomes."""
    return ((np.arange(256) + int(turn * 255)) % 256).astype(np.uint8)


def _is_grey(img: Array) -> bool:
    return img.shape[2:] in ((), (1,))


def _white(img: Array) -> int:
    """Floats may run to 1 or to 255, and only their values tell. Resampling overshoots a little."""
    if img.dtype.kind == "f":
        return 255 if (img >= 2).any() else 1
    return 65535 if img.dtype == np.uint16 else 255


def _blended(img: Array, other: Any, factor: float) -> Array:
    mixed = (img.astype(np.float64) - other) * factor + other
    return mixed.clip(0, _white(img)).astype(img.dtype)
