"""Random changes of colour."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock.vision.transforms import functional as F
from oarlock.vision.transforms.chance import RandomTransform, checked_range
from oarlock.vision.transforms.fixed import Compose


class _Adjustment(RandomTransform):
    _quality: ClassVar[str]
    _lowest, _highest, _unchanged = 0.0, math.inf, 1.0

    def __init__(self, value: F.Fill, keys: Sequence[str] | None = None) -> None:
        super().__init__(keys)
        bounds = checked_range(self._quality, value, self._lowest, self._highest, self._unchanged)
        self.value = None if bounds[0] == bounds[1] == self._unchanged else bounds

    def _apply_image(self, img: Any) -> Any:
        if self.value is None:
            return img
        return getattr(F, f"adjust_{self._quality}")(img, random.uniform(*self.value))


class BrightnessTransform(_Adjustment):
    """`adjust_brightness`, by a factor within `value` of 1, or in the range `value`."""

    _quality = "brightness"


class ContrastTransform(_Adjustment):
    """`adjust_contrast`, by a factor within `value` of 1, or in the range `value`."""

    _quality = "contrast"


class SaturationTransform(_Adjustment):
    """`adjust_saturation`, by a factor within `value` of 1, or in the range `value`."""

    _quality = "saturation"


class HueTransform(_Adjustment):
    """`adjust_hue`, by a fraction within `value` of 0, or in the range `value`."""

    _quality = "hue"
    _lowest, _highest, _unchanged = -0.5, 0.5, 0.0


class ColorJitter(RandomTransform):
    """The four random changes of colour, in a random order."""

    def __init__(
        self,
        brightness: F.Fill = 0,
        contrast: F.Fill = 0,
        saturation: F.Fill = 0,
        hue: F.Fill = 0,
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(keys)
        self.brightness = brightness
        self.contrast = contrast
        self.saturation = saturation
        self.hue = hue
        self._adjustments(brightness, contrast, saturation, hue)  # Refuses bad values now.

    def _adjustments(self, *values: Any) -> list[_Adjustment]:
        kinds = (BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform)
        return [kind(each) for kind, each in zip(kinds, values, strict=True) if each is not None]

    def _get_param(self, brightness: Any, contrast: Any, saturation: Any, hue: Any) -> Compose:
        adjustments = self._adjustments(brightness, contrast, saturation, hue)
        random.shuffle(adjustments)
        return Compose(adjustments)

    def _apply_image(self, img: Any) -> Any:
        return self._get_param(self.brightness, self.contrast, self.saturation, self.hue)(img)
