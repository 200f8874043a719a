"""Random crops, flips, warps and holes."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.vision.transforms import functional as F
from oarlock.vision.transforms.chance import RandomTransform, checked_chance, checked_range
from oarlock.vision.transforms.on_tensors import per_channel

_ATTEMPTS = 10


class _Flip(RandomTransform):
    def __init__(self, prob: float = 0.5, keys: Sequence[str] | None = None) -> None:
        super().__init__(keys)
        self.prob = checked_chance(prob)


class RandomHorizontalFlip(_Flip):
    """`hflip`, with probability `prob`."""

    def _apply_image(self, img: Any) -> Any:
        return F.hflip(img) if random.random() < self.prob else img


class RandomVerticalFlip(_Flip):
    """`vflip`, with probability `prob`."""

    def _apply_image(self, img: Any) -> Any:
        return F.vflip(img) if random.random() < self.prob else img


class RandomCrop(RandomTransform):
    """A random rectangle of the padded image. `pad_if_needed` pads a small image further."""

    def __init__(
        self,
        size: F.Size,
        padding: F.Size | None = None,
        pad_if_needed: bool = False,
        fill: F.Fill = 0,
        padding_mode: str = "constant",
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.size = F.checked_size(size)
        self.padding = padding
        self.pad_if_needed = pad_if_needed
        self.fill = fill
        self.padding_mode = padding_mode

    def _get_param(self, img: Any, output_size: tuple[int, int]) -> tuple[int, ...]:
        size = F.image_size(img)
        spare = np.subtract(size, output_size).tolist()
        if min(spare) < 0:
            raise ValueError(f"cannot crop {output_size} from an image of {size}")
        top, left = (random.randint(0, each) for each in spare) if any(spare) else (0, 0)
        return top, left, *output_size

    def _apply_image(self, img: Any) -> Any:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        rows, columns = np.subtract(self.size, F.image_size(img)).clip(0).tolist()
        if self.pad_if_needed and (rows or columns):
            img = F.pad(img, (columns, rows), self.fill, self.padding_mode)
        return F.crop(img, *self._get_param(img, self.size))


class RandomResizedCrop(RandomTransform):
    """A random rectangle, resized. `scale` bounds its share of the area, `ratio` width / height."""

    def __init__(
        self,
        size: F.Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.size = F.checked_size(size)
        self.scale = checked_range("scale", scale, low=0)
        self.ratio = checked_range("ratio", ratio, low=math.ulp(0))
        self.interpolation = interpolation

    def _rectangle(self, height: int, width: int) -> tuple[int, int, int, int]:
        for _ in range(_ATTEMPTS):
            columns, rows = _random_sides(height * width, self.scale, self.ratio)
            if 0 < columns <= width and 0 < rows <= height:
                top = random.randint(0, height - rows)
                return top, random.randint(0, width - columns), rows, columns
        rows = min(height, round(width / self.ratio[0]))
        columns = min(width, round(height * self.ratio[1]))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def _apply_image(self, img: Any) -> Any:
        cropped = F.crop(img, *self._rectangle(*F.image_size(img)))
        return F.resize(cropped, self.size, self.interpolation)


class RandomRotation(RandomTransform):
    """`rotate`, by up to `degrees` either way, or by an angle in the range `degrees`."""

    def __init__(
        self,
        degrees: F.Fill,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: F.Fill = 0,
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = checked_range("degrees", degrees, middle=0)
        self.interpolation = interpolation
        self.expand = expand
        self.center = center
        self.fill = fill

    def _apply_image(self, img: Any) -> Any:
        angle = random.uniform(*self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(RandomTransform):
    """`affine`, with each setting drawn from its range.

    `translate` is the largest move, as fractions of the width and the height. A `shear` of four
    numbers is a range along x and then one along y.
    """

    def __init__(
        self,
        degrees: F.Fill,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: F.Fill | None = None,
        interpolation: str = "nearest",
        fill: F.Fill = 0,
        center: Sequence[float] | None = None,
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = checked_range("degrees", degrees, middle=0)
        if translate is not None and (
            np.shape(translate) != (2,) or not all(0 <= each <= 1 for each in translate)
        ):
            raise ValueError(f"translate must be two fractions from 0 to 1, got {translate!r}")
        self.translate = translate
        self.scale = None if scale is None else checked_range("scale", scale, low=math.ulp(0))
        self.shear: Any = shear
        if shear is not None and np.shape(shear) != (4,):
            self.shear = checked_range("shear", shear, middle=0)
        self.interpolation = interpolation
        self.fill = fill
        self.center = center

    def _apply_image(self, img: Any) -> Any:
        angle, move, shear = random.uniform(*self.degrees), [0, 0], [0.0, 0.0]
        if self.translate is not None:
            reaches = np.multiply(self.translate, F.image_size(img)[::-1])
            move = [int(random.uniform(-each, each)) for each in reaches]
        scale = 1.0 if self.scale is None else random.uniform(*self.scale)
        if self.shear is not None:
            for axis, bounds in enumerate(np.reshape(self.shear, (-1, 2))):
                shear[axis] = random.uniform(*bounds)
        return F.affine(img, angle, move, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(RandomTransform):
    """With probability `prob`, moves each corner up to `distortion_scale` of the way inward."""

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: F.Fill = 0,
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.prob = checked_chance(prob)
        self.distortion_scale = checked_number(
            "distortion_scale", distortion_scale, at_least=0, at_most=1
        )
        self.interpolation = interpolation
        self.fill = fill

    def get_params(self, width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The corners, clockwise from the top left, and where they go."""

        def moved(position: int, length: int) -> int:
            reach = int(distortion_scale * (length // 2)) + 1
            start = length - reach if position else 0
            return int(random.uniform(start, start + reach))

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[moved(x, width), moved(y, height)] for x, y in corners]

    def _apply_image(self, img: Any) -> Any:
        if random.random() >= self.prob:
            return img
        height, width = F.image_size(img)
        corners, moved = self.get_params(width, height, self.distortion_scale)
        return F.perspective(img, corners, moved, self.interpolation, self.fill)


class RandomErasing(RandomTransform):
    """With probability `prob`, sets a rectangle to `value`, or to normal noise for 'random'.

    `scale` bounds its share of the area, and `ratio` its height / width.
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: F.Fill | str = 0,
        inplace: bool = False,
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.prob = checked_chance(prob)
        self.scale = checked_range("scale", scale, 0, 1)
        self.ratio = checked_range("ratio", ratio, low=math.ulp(0))
        if isinstance(value, str) and value != "random":
            raise ValueError(f"value must be numbers or 'random', got {value!r}")
        self.value = value
        self.inplace = inplace

    def _filling(self, img: Any, rows: int, columns: int) -> Any:
        is_tensor = F._is_tensor_image(img)
        if not isinstance(self.value, str):
            return per_channel(img, self.value) if is_tensor else np.asarray(self.value)
        if is_tensor:
            return ops.randn([img.shape[-3], rows, columns]).to(img)
        return np.random.normal(size=(rows, columns, *np.shape(img)[2:])) * 255

    def _apply_image(self, img: Any) -> Any:
        if random.random() >= self.prob:
            return img
        height, width = F.image_size(img)
        for _ in range(_ATTEMPTS):
            rows, columns = _random_sides(height * width, self.scale, self.ratio)
            if rows < height and columns < width:
                filling = self._filling(img, rows, columns)
                top, left = (np.random.randint(n + 1) for n in (height - rows, width - columns))
                return F.erase(img, top, left, rows, columns, filling, self.inplace)
        return img


def _random_sides(area: int, scale: tuple[float, float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a random share of `area`. The first over the second is a random ratio."""
    part = area * np.random.uniform(*scale)
    aspect = math.exp(np.random.uniform(*np.log(ratio)))
    return round(math.sqrt(part * aspect)), round(math.sqrt(part / aspect))
