"""What the random transforms share.

They draw from `random` and from NumPy as Paddle's do, so the same seeds give the same images.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_number
from oarlock.vision.transforms.fixed import BaseTransform
from oarlock.vision.transforms.functional import _is_tensor_image


class RandomTransform(BaseTransform):
    """A transform that draws in Python, and so refuses a tensor that is being recorded."""

    def __call__(self, inputs: Any) -> Any:
        fields = inputs if isinstance(inputs, tuple) else (inputs,)
        if active_mode().is_recording and any(map(_is_tensor_image, fields)):
            raise RuntimeError(
                f"{type(self).__name__} draws in Python, so a program would repeat one draw for "
                "ever; apply it in the dataset"
            )
        return super().__call__(inputs)


def checked_chance(prob: float) -> float:
    return checked_number("prob", prob, at_least=0, at_most=1)


def checked_range(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    middle: float | None = None,
) -> tuple[float, float]:
    """(min, max), from that or, if there is a `middle`, from the distance to either side of it."""
    if middle is not None and not np.ndim(value):
        reach = checked_number(name, value, at_least=0, at_most=high)
        return max(middle - reach, low), middle + reach
    if np.shape(value) != (2,) or not low <= value[0] <= value[1] <= high:
        raise ValueError(f"{name} must be (min, max) within [{low}, {high}], got {value!r}")
    return value[0], value[1]
