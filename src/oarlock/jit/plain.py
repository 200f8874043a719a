"""Immutable values, which are compared by what they are and not by identity."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from oarlock.core import dtypes
from oarlock.core.places import Place

_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), enum.Enum),
    *(np.generic, np.dtype, dtypes.dtype, Place),
)


def is_plain(value: Any) -> bool:
    """Whether it is an immutable value, such as a number or a dtype, that leads to nothing else."""
    return issubclass(type(value), _PLAIN)


def plain_key(value: Any) -> Any:
    """Equal exactly if the values would act alike: 1 is not True, nor 0.0 -0.0, and NaN is NaN."""
    if type(value) is tuple:
        return tuple, tuple(map(plain_key, value))
    return type(value), repr(value) if isinstance(value, float | complex | np.generic) else value
