"""Copies of a tensor with one part replaced, or cut out."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import composite, op
from oarlock.core.symbols import Extent, is_at_least, new_size
from oarlock.core.tensor import Tensor
from oarlock.core.typing import ShapeLike
from oarlock.ops.arguments import axis_index, integers
from oarlock.ops.gathering import put_along_axis
from oarlock.ops.indexing import index_of_slices
from oarlock.ops.promotion import of_one_dtype
from oarlock.ops.sizing import Shape, Shaped, like_first

_REDUCTIONS = {"sum": "add", "prod": "multiply"}


@composite()
def select_scatter(
    x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None
) -> Tensor:
    """`x` with `values` as its slice number `index` along `axis`."""
    result = x.clone()
    result[(*[slice(None)] * axis_index(axis, x.ndim), index)] = values
    return result


@composite()
def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    name: str | None = None,
) -> Tensor:
    """`x` with `value` in the place of its `strided_slice`."""
    result = x.clone()
    result[index_of_slices(x, axes, starts, ends, strides)] = value
    return result


@op(one_dtype=True, sizes=like_first)
def diagonal_scatter(
    x: torch.Tensor, y: torch.Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> torch.Tensor:
    """`x` with `y` in the place of its `diagonal`."""
    of_one_dtype((x, y))
    return x.contiguous().diagonal_scatter(y, offset, axis1, axis2)


@composite(function=False)
def fill_diagonal_tensor(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor:
    """`diagonal_scatter`, under its older name."""
    return diagonal_scatter(x, y, offset, dim1, dim2)


@composite(function=False)
def fill_diagonal_tensor_(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor:
    """`fill_diagonal_tensor`, stored in `x`."""
    return x.copy_(diagonal_scatter(x, y, offset, dim1, dim2))


@composite()
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`put_along_axis` without broadcasting, by 'sum', 'prod', 'mean', 'amax' or 'amin'."""
    how = _REDUCTIONS.get(reduce, reduce)
    return put_along_axis(input, index, src, dim, how, include_self, broadcast=False)


@composite()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_reduce` by 'sum'."""
    return scatter_reduce(input, dim, index, src, "sum")


@composite()
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, stored in `input`."""
    return input.put_along_axis_(index, src, dim, "add", broadcast=False)


def _box_shape(
    x: Shaped, shape: Sequence[Extent] | None, offsets: Sequence[Extent] | None
) -> Shape:
    def size(whole: Extent, asked: Extent, start: Extent) -> Extent:
        return whole - start if asked == -1 else asked if is_at_least(asked, 0) else new_size()

    return tuple(map(size, x.shape, shape or [-1] * x.ndim, offsets or [0] * x.ndim))


@op(legacy="crop_tensor", method=False, sizes=_box_shape)
def crop(
    x: torch.Tensor, shape: ShapeLike | None = None, offsets: ShapeLike | None = None
) -> torch.Tensor:
    """A copy of the box of `shape` that starts at `offsets`. A size of -1 runs to the end."""
    sizes = [-1] * x.ndim if shape is None else integers(shape)
    starts = [0] * x.ndim if offsets is None else integers(offsets)
    if not len(sizes) == len(starts) == x.ndim or min(starts, default=0) < 0:
        raise ValueError(f"each of the {x.ndim} axes needs a size, and an offset of 0 or more")
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        x = x.narrow(axis, start, x.size(axis) - start if size == -1 else size)
    return x.clone()
