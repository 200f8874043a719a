"""Ops that copy elements into a new arrangement: joining, cutting, repeating and shifting.

`split` and `expand` copy, as Paddle's do: ported code may write to their results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, ShapeLike
from oarlock.ops.arguments import axis_index, integers, spread_sizes
from oarlock.ops.fills import fill_number
from oarlock.ops.promotion import of_one_dtype, widened_for_backward
from oarlock.ops.queries import sizes_of


def _copy(view: torch.Tensor) -> torch.Tensor:
    return view.clone(memory_format=torch.contiguous_format)


@op(aliases=("cat", "concatenate"), one_dtype=True)
def concat(x: Sequence[torch.Tensor], axis: int | torch.Tensor = 0) -> torch.Tensor:
    """Tensors of one dtype joined along an existing axis."""
    ndim = max(each.ndim for each in of_one_dtype(x))
    return torch.cat(tuple(x), axis_index(axis, ndim))


@op(one_dtype=True)
def stack(x: Sequence[torch.Tensor], axis: int = 0) -> torch.Tensor:
    """Tensors of one dtype and shape joined along a new axis."""
    return torch.stack(tuple(of_one_dtype(x)), axis_index(axis, x[0].ndim + 1))


@op(legacy="split_with_num")
def split(
    x: torch.Tensor, num_or_sections: int | Sequence[Any], axis: int = 0
) -> list[torch.Tensor]:
    """`x` cut into a number of equal pieces, or pieces of given sizes, one of which may be -1."""
    axis = axis_index(axis, x.ndim)
    length = x.size(axis)
    if isinstance(num_or_sections, int | np.integer):
        count = int(num_or_sections)
        if count < 1 or length % count:
            raise ValueError(f"an axis of size {length} has no {count} equal pieces")
        num_or_sections = [length // count] * count
    sizes = integers(num_or_sections)
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = length - sum(sizes) - 1
    return [_copy(each) for each in x.split(sizes, axis)]


@composite()
def chunk(x: Tensor, chunks: int, axis: int = 0, name: str | None = None) -> list[Tensor]:
    """`x` cut into `chunks` equal pieces."""
    return split(x, chunks, axis)


@op()
def unstack(x: torch.Tensor, axis: int = 0, num: int | None = None) -> list[torch.Tensor]:
    """Copies of the slices of `x` along `axis`, of which there must be `num`."""
    slices = x.unbind(axis_index(axis, x.ndim))
    if num is not None and num != len(slices):
        raise ValueError(f"num is {num}, but axis {axis} has size {len(slices)}")
    return [_copy(each) for each in slices]


@internal_op(ir_name="expand", legacy="expand_v2")
def expanded(x: torch.Tensor, shape: ShapeLike) -> torch.Tensor:
    return _copy(x.expand(integers(shape)))


@composite(aliases=("broadcast_to",))
def expand(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor:
    """A copy of `x` broadcast to `shape`, in which -1 keeps a size."""
    return expanded(x, spread_sizes(shape, sizes))


@composite()
def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x` broadcast to the shape of `y`."""
    return expand(x, sizes_of(y))


@internal_op(ir_name="tile")
def tiled(x: torch.Tensor, repeat_times: ShapeLike) -> torch.Tensor:
    return x.tile(integers(repeat_times))


@composite()
def tile(x: Tensor, repeat_times: ShapeLike, *more: Any, name: str | None = None) -> Tensor:
    """`x` repeated whole along each axis. The counts line up with the last axes."""
    return tiled(x, spread_sizes(repeat_times, more))


@composite(function=False)
def repeat(input: Tensor, repeats: ShapeLike, *more: int) -> Tensor:
    """`tile`, under PyTorch's name."""
    return tile(input, repeats, *more)


@op()
def repeat_interleave(
    x: torch.Tensor, repeats: int | torch.Tensor, axis: int | None = None
) -> torch.Tensor:
    """Each slice along `axis`, or each element of the flattened tensor, repeated in place."""
    along = None if axis is None else axis_index(axis, x.ndim)
    return widened_for_backward(x).repeat_interleave(repeats, along).to(x.dtype)


@op(aliases=("reverse",))
def flip(x: torch.Tensor, axis: int | Sequence[int]) -> torch.Tensor:
    """`x` reversed along each of `axis`."""
    return x.flip([axis_index(each, x.ndim) for each in integers(axis)])


@op()
def rot90(x: torch.Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> torch.Tensor:
    """`x` turned by `k` right angles, from the first of `axes` towards the second."""
    return x.rot90(k, [axis_index(each, x.ndim) for each in axes])


@op()
def roll(x: torch.Tensor, shifts: ShapeLike, axis: Axes = None) -> torch.Tensor:
    """`x` rotated along each of `axis`, or as if it were flat."""
    axes = [] if axis is None else [axis_index(each, x.ndim) for each in integers(axis)]
    return x.roll(integers(shifts), axes)


@op(inplace=True)
def tril(x: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """Each matrix with zeros above the given diagonal."""
    return x.tril(diagonal)


@op(inplace=True)
def triu(x: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """Each matrix with zeros below the given diagonal."""
    return x.triu(diagonal)


@op(legacy="diag_v2")
def diag(x: torch.Tensor, offset: int = 0, padding_value: float = 0) -> torch.Tensor:
    """A matrix with the vector `x` on a diagonal, or that diagonal of the matrix `x`."""
    x = torch.atleast_1d(x)
    if x.ndim != 1 or padding_value == 0:
        return x.diag(offset)
    elsewhere = ~torch.ones_like(x, dtype=torch.bool).diag(offset)
    return x.diag(offset).masked_fill(elsewhere, fill_number(padding_value, x.dtype))


@op()
def diagflat(x: torch.Tensor, offset: int = 0) -> torch.Tensor:
    """A matrix with all the elements of `x` on a diagonal."""
    return x.diagflat(offset)


@op()
def diag_embed(
    input: torch.Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1
) -> torch.Tensor:
    """Matrices over `dim1` and `dim2`, with the last axis of `input` on a diagonal."""
    return input.diag_embed(offset, dim1, dim2)


@op(one_dtype=True)
def block_diag(inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    """A matrix with the given ones along its diagonal. A vector is a row."""
    return torch.block_diag(*of_one_dtype(inputs))


@op()
def broadcast_tensors(input: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies of the tensors, broadcast to one shape."""
    return [_copy(each) for each in torch.broadcast_tensors(*input)]


@op(method=False, one_dtype=True)
def cartesian_prod(x: Sequence[torch.Tensor]) -> torch.Tensor:
    """A row for each way to take one element from each vector."""
    return _copy(torch.cartesian_prod(*of_one_dtype(x)))


@op()
def combinations(x: torch.Tensor, r: int = 2, with_replacement: bool = False) -> torch.Tensor:
    """A row for each way to choose `r` elements of the vector `x`."""
    return torch.combinations(widened_for_backward(x), r, with_replacement).to(x.dtype)


@internal_op(ir_name="meshgrid", one_dtype=True)
def grids(inputs: Sequence[torch.Tensor], indexing: str) -> list[torch.Tensor]:
    views = torch.meshgrid(*of_one_dtype(inputs), indexing=indexing)
    return [_copy(each) for each in views]


@composite(method=False)
def meshgrid(*args: Any, indexing: str = "ij", name: str | None = None) -> list[Tensor]:
    """For n vectors, or a list of them, n grids that each repeat one along the other axes."""
    is_list = len(args) == 1 and isinstance(args[0], list | tuple)
    return grids(list(args[0] if is_list else args), indexing)
