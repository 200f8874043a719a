"""The aliases that op signatures use, which also make up each op's schema (see `schema`).

Generated stubs import them from here.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from oarlock.core import dtypes
from oarlock.core.places import PlaceLike

__all__ = [
    "Axes",
    "Axis",
    "DTypeLike",
    "Device",
    "Kind",
    "Number",
    "PlaceLike",
    "Scalar",
    "ShapeLike",
]


class Kind(enum.Enum):
    """A tensor in place of any but the first three is an attribute, which the kernel reads."""

    TENSOR = "one tensor"
    TENSORS = "a list of them, or an optional one"
    TENSOR_OR_NUMBER = "data, which may be a plain number"
    NUMBER = "one number"
    NUMBERS = "a list of numbers"
    AXIS = "an axis of the first operand"
    AXES = "several, or one"
    SHAPE = "sizes"
    DTYPE = "the result's dtype"
    DEVICE = "where the result is made"
    OTHER = "a choice among words, or something that only the kernel understands"


Scalar: TypeAlias = bool | int | float | complex
# In each of these, a one-element tensor may stand for a number, and a vector for a list.
Number: TypeAlias = Annotated[Any, Kind.NUMBER]
Axis: TypeAlias = Annotated[Any, Kind.AXIS]
Axes: TypeAlias = Annotated[int | Sequence[int] | None, Kind.AXES]
ShapeLike: TypeAlias = Annotated[Sequence[Any] | Any, Kind.SHAPE]
DTypeLike: TypeAlias = Annotated[dtypes.DTypeLike, Kind.DTYPE]
Device: TypeAlias = Annotated[str, Kind.DEVICE]
