"""Transforms as functions. Each takes a Pillow image, an HWC array or a CHW tensor.

They check their arguments, and leave the work to `on_pillow`, `on_arrays` or `on_tensors`, which
all define the same functions.
"""

from __future__ import annotations

import numbers
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from oarlock import ops
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.vision.transforms import geometry, on_arrays, on_pillow, on_tensors

Size: TypeAlias = int | Sequence[int]
Fill: TypeAlias = float | Sequence[float]

_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def _is_pil_image(img: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(img, pillow.Image)


def _is_numpy_image(img: Any) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def _is_tensor_image(img: Any) -> bool:
    return isinstance(img, Tensor)


def _backend(img: Any, interpolation: str | None = None) -> ModuleType:
    backend: ModuleType
    if _is_pil_image(img):
        backend = on_pillow
    elif _is_numpy_image(img):
        backend = on_arrays
    elif _is_tensor_image(img) and img.ndim in (3, 4):
        backend = on_tensors
    else:
        shape = f" of shape {list(img.shape)}" if hasattr(img, "shape") else ""
        raise TypeError(
            "an image must be a Pillow image, an HW or HWC array, or a CHW or NCHW tensor, "
            f"got {type(img).__name__}{shape}"
        )
    if interpolation is not None and interpolation not in backend.INTERPOLATIONS:
        raise ValueError(
            f"interpolation must be one of {backend.INTERPOLATIONS}, got {interpolation!r}"
        )
    return backend


def image_size(img: Any) -> tuple[int, int]:
    """The height and the width."""
    return _backend(img).size(img)


def checked_size(size: Size) -> tuple[int, int]:
    """(height, width), from that or from one number."""
    sizes = list(size) if isinstance(size, Sequence | np.ndarray) else [size, size]
    if len(sizes) != 2:
        raise ValueError(f"size must be one integer or (height, width), got {size!r}")
    height, width = (checked_integer("size", each, at_least=1) for each in sizes)
    return height, width


def checked_padding(padding: Size, mode: str) -> tuple[int, ...]:
    """(left, top, right, bottom)."""
    if mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, got {mode!r}")
    sides = list(padding) if isinstance(padding, Sequence) else [padding] * 4
    if len(sides) not in (2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 integers, got {padding!r}")
    return tuple(checked_integer("padding", each, at_least=0) for each in (sides * 2)[:4])


def _is_channels_first(data_format: str) -> bool:
    if data_format.upper() not in ("CHW", "HWC"):
        raise ValueError(f"data_format must be 'CHW' or 'HWC', got {data_format!r}")
    return data_format.upper() == "CHW"


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """The image as a tensor. 8-bit pixels of an array or a Pillow image become 0 to 1."""
    is_channels_first = _is_channels_first(data_format)
    if _backend(pic) is on_tensors:
        return pic if is_channels_first else ops.moveaxis(pic, -3, -1)
    pixels = np.atleast_3d(pic)
    if pixels.dtype == np.uint8:
        pixels = pixels / np.float32(255)
    elif pixels.dtype == np.bool_:
        pixels = pixels.astype(np.float32)
    elif pixels.dtype.kind == "u":
        # A tensor would read 16 unsigned bits as a bfloat16.
        pixels = pixels.astype(np.promote_types(pixels.dtype, np.int8))
    return ops.to_tensor(pixels.transpose(2, 0, 1) if is_channels_first else pixels)


def normalize(
    img: Any, mean: Fill, std: Fill, data_format: str = "CHW", to_rgb: bool = False
) -> Any:
    """`(img - mean) / std` by channel. `to_rgb` first reverses the channels.

    A Pillow image gives an array, whose format is 'HWC'. As in Paddle, a grey image without a
    channel axis gains a first axis, in either format.
    """
    axis = -3 if _is_channels_first(data_format) else -1
    shape = (-1, 1, 1) if axis == -3 else (1, 1, -1)
    means, stds = (np.asarray(each, np.float32).reshape(shape) for each in (mean, std))
    if not stds.all():
        raise ValueError(f"std must not be zero, got {std!r}")
    if _backend(img) is on_tensors:
        img = img if img.is_floating_point() else img.astype("float32")
        shift, scale = (ops.to_tensor(each, img.dtype, img.place) for each in (means, stds))
        return ((img.flip([axis]) if to_rgb else img) - shift) / scale
    pixels = np.asarray(img, np.float32) if _is_pil_image(img) else img
    return ((np.flip(pixels, axis) if to_rgb else pixels) - means) / stds


def resize(img: Any, size: Size, interpolation: str = "bilinear") -> Any:
    """The image at (height, width), or in proportion with its shorter side at one number."""
    backend, new = _backend(img, interpolation), checked_size(size)
    if isinstance(size, numbers.Integral):
        height, width = backend.size(img)
        new = (new[0] * height // min(height, width), new[1] * width // min(height, width))
    return backend.resize(img, *new, interpolation)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A rectangle of the image. Only a Pillow image is padded where that lies outside it."""
    backend = _backend(img)
    if backend is not on_pillow and min(top, left) < 0:
        raise ValueError(f"the crop starts at ({top}, {left}), outside the image; pad it first")
    return backend.crop(img, top, left, height, width)


def center_crop(img: Any, output_size: Size) -> Any:
    """The middle (height, width) of the image."""
    sizes = checked_size(output_size)
    top, left = (round((old - new) / 2) for old, new in zip(image_size(img), sizes, strict=True))
    return crop(img, top, left, *sizes)


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Pads by one amount, by (left and right, top and bottom), or by (left, top, right, bottom).

    `padding_mode` is 'constant', 'edge', 'reflect' or 'symmetric'.
    """
    return _backend(img).pad(img, checked_padding(padding, padding_mode), fill, padding_mode)


def hflip(img: Any) -> Any:
    """Swaps left and right."""
    return _backend(img).flip(img, is_vertical=False)


def vflip(img: Any) -> Any:
    """Swaps top and bottom."""
    return _backend(img).flip(img, is_vertical=True)


def rotate(
    img: Any,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = 0,
) -> Any:
    """Turns anticlockwise by `angle` degrees about (x, y). `expand` makes room for the corners."""
    angle = checked_number("angle", angle)
    return _backend(img, interpolation).rotate(img, angle, interpolation, expand, center, fill)


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: str = "nearest",
    fill: Fill = 0,
    center: Sequence[float] | None = None,
) -> Any:
    """Shears, turns clockwise and scales about `center`, then moves by (x, y). In degrees."""
    shears = list(shear) if isinstance(shear, Sequence) else [shear, 0.0]
    shears = shears * 2 if len(shears) == 1 else shears
    for name, pair in {"translate": translate, "shear": shears, "center": center}.items():
        if pair is not None and np.shape(pair) != (2,):
            raise ValueError(f"{name} must be two numbers, got {pair!r}")
    angle, scale = checked_number("angle", angle), checked_number("scale", scale, above=0)
    source_of = geometry.affine(image_size(img), angle, translate, scale, shears, center)
    return _backend(img, interpolation).warp(img, source_of, interpolation, fill)


def perspective(
    img: Any, startpoints: Any, endpoints: Any, interpolation: str = "nearest", fill: Fill = 0
) -> Any:
    """The projection that takes four (x, y) points to four others."""
    source_of = geometry.perspective(startpoints, endpoints)
    return _backend(img, interpolation).warp(img, source_of, interpolation, fill)


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Sets `h` rows from `i` and `w` columns from `j` to `v`."""
    return _backend(img).erase(img, slice(i, i + h), slice(j, j + w), v, inplace)


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The luminance, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, got {num_output_channels!r}")
    return _backend(img).to_grayscale(img, num_output_channels)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 the image."""
    factor = checked_number("brightness_factor", brightness_factor, at_least=0)
    return _backend(img).adjust_brightness(img, factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives one grey, and 1 the image."""
    factor = checked_number("contrast_factor", contrast_factor, at_least=0)
    return _backend(img).adjust_contrast(img, factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives the luminance, and 1 the image."""
    factor = checked_number("saturation_factor", saturation_factor, at_least=0)
    return _backend(img).adjust_saturation(img, factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turns each hue by a fraction of the circle, from -0.5 to 0.5."""
    turn = checked_number("hue_factor", hue_factor, at_least=-0.5, at_most=0.5)
    return _backend(img).adjust_hue(img, turn)
