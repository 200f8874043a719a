"""Paddle's arrays of tensors, which are Python lists. A position must be known to Python."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.declare import composite
from oarlock.core.tensor import Tensor
from oarlock.core.typing import DTypeLike

_unlisted = composite(function=False, method=False)


@_unlisted
def create_array(
    dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None
) -> list[Tensor]:
    """A new list of tensors."""
    return list(initialized_list or ())


@_unlisted
def array_write(x: Tensor, i: Tensor | int, array: list[Tensor] | None = None) -> list[Tensor]:
    """`array`, or a new one, with `x` at position `i`, which may be just past the end."""
    array, position = [] if array is None else array, int(i)
    if not 0 <= position <= len(array):
        raise IndexError(f"the position must be from 0 to {len(array)}, got {position}")
    array[position : position + 1] = [x]
    return array


@_unlisted
def array_read(array: list[Tensor], i: Tensor | int) -> Tensor:
    """The tensor at position `i`."""
    return array[int(i)]


@_unlisted
def array_length(array: list[Tensor]) -> int:
    """The number of tensors."""
    return len(array)
