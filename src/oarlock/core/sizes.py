"""The values of `Tensor.shape` and `Tensor.size`, which Paddle lets code use in several ways."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self


class Size(list[int]):
    """A shape: a list that also equals, and concatenates with, tuples."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return list.__ne__(self, list(other) if isinstance(other, tuple) else other)

    def __getitem__(self, index: Any) -> Any:
        item = list.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: Sequence[Any]) -> Size:  # type: ignore[override]
        return Size([*self, *other])

    def __radd__(self, other: Sequence[Any]) -> Size:
        return Size([*other, *self])

    def __repr__(self) -> str:
        return f"paddle.Size({list(self)})"


class ElementCount(int):
    """The number of elements. Called as in PyTorch, it gives the shape or one dimension."""

    _shape: Size

    def __new__(cls, shape: Size) -> Self:
        count = super().__new__(cls, shape.numel())
        count._shape = shape
        return count

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[dim]

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)


def could_match(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes are equal, or may prove so: -1 is a size that is not known yet."""
    return first == second or (
        len(first) == len(second)
        and all(a == b or -1 in (a, b) for a, b in zip(first, second, strict=True))
    )
