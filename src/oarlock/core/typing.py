"""The aliases that op signatures use. Generated stubs import them from here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from oarlock.core.dtypes import DTypeLike
from oarlock.core.places import PlaceLike

__all__ = ["Axes", "DTypeLike", "PlaceLike", "Scalar", "ShapeLike"]

Scalar: TypeAlias = bool | int | float | complex
Axes: TypeAlias = int | Sequence[int] | None
# A sequence of ints and one-element tensors, or one integer tensor.
ShapeLike: TypeAlias = Sequence[Any] | Any
