"""The transforms of a Pillow image. `functional` has checked the arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.vision.images import library
from oarlock.vision.transforms import on_arrays
from oarlock.vision.transforms.geometry import Matrix

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming")


def size(img: Any) -> tuple[int, int]:
    return img.height, img.width


def resize(img: Any, height: int, width: int, interpolation: str) -> Any:
    return img.resize((width, height), _filter(interpolation))


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    return img.crop((left, top, left + width, top + height))


def flip(img: Any, is_vertical: bool) -> Any:
    ways = library("PIL.Image").Transpose
    return img.transpose(ways.FLIP_TOP_BOTTOM if is_vertical else ways.FLIP_LEFT_RIGHT)


def pad(img: Any, sides: tuple[int, ...], fill: Any, mode: str) -> Any:
    if mode != "constant":
        return _like(img, on_arrays.pad(np.asarray(img), sides, fill, mode))
    padded = library("PIL.ImageOps").expand(img, sides, _colour(img, fill))
    if img.mode == "P":
        padded.putpalette(img.getpalette())
    return padded


def rotate(img: Any, angle: float, interpolation: str, expand: bool, center: Any, fill: Any) -> Any:
    return img.rotate(angle, _filter(interpolation), expand, center, fillcolor=_colour(img, fill))


def warp(img: Any, source_of: Matrix, interpolation: str, fill: Any) -> Any:
    ways, terms = library("PIL.Image").Transform, source_of.ravel().tolist()[:8]
    way, terms = (ways.PERSPECTIVE, terms) if any(terms[6:]) else (ways.AFFINE, terms[:6])
    return img.transform(img.size, way, terms, _filter(interpolation), fillcolor=_colour(img, fill))


def erase(img: Any, rows: slice, columns: slice, value: Any, inplace: bool) -> Any:
    erased = _like(img, on_arrays.erase(np.asarray(img), rows, columns, value, inplace=False))
    if inplace:
        img.paste(erased)
    return img if inplace else erased


def to_grayscale(img: Any, channels: int) -> Any:
    return img.convert("L") if channels == 1 else img.convert("L").convert("RGB")


def adjust_brightness(img: Any, factor: float) -> Any:
    return library("PIL.ImageEnhance").Brightness(img).enhance(factor)


def adjust_contrast(img: Any, factor: float) -> Any:
    return library("PIL.ImageEnhance").Contrast(img).enhance(factor)


def adjust_saturation(img: Any, factor: float) -> Any:
    return library("PIL.ImageEnhance").Color(img).enhance(factor)


def adjust_hue(img: Any, turn: float) -> Any:
    if img.mode in ("L", "1", "I", "F"):
        return img
    hue, *rest = img.convert("HSV").split()
    hue = hue.point(on_arrays.turned_hues(turn).tolist())
    return library("PIL.Image").merge("HSV", (hue, *rest)).convert(img.mode)


def _filter(interpolation: str) -> Any:
    return library("PIL.Image").Resampling[interpolation.upper()]


def _colour(img: Any, fill: Any) -> Any:
    # Pillow would read one number as a packed colour, which makes 255 red.
    bands = len(img.getbands())
    return tuple(fill) if np.ndim(fill) else fill if bands == 1 else (fill,) * bands


def _like(img: Any, pixels: Any) -> Any:
    result = library("PIL.Image").fromarray(pixels)
    if img.mode == "P":
        result.putpalette(img.getpalette())
    elif result.mode != img.mode:
        result = library("PIL.Image").frombytes(img.mode, result.size, pixels.tobytes())
    return result
