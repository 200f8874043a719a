"""Ops that copy elements into a new arrangement: joining, cutting, repeating and shifting.

`split` and `expand` copy, as Paddle's do: ported code may write to their results.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.errors import UnknownSizeError
from oarlock.core.op import Gradients, Trait
from oarlock.core.symbols import Extent, is_at_least, new_size
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, Axis, ShapeLike
from oarlock.ops.arguments import are_plain, axis_index, integers, spread_sizes
from oarlock.ops.fills import fill_number
from oarlock.ops.promotion import of_one_dtype, widened_for_backward
from oarlock.ops.queries import sizes_of
from oarlock.ops.sizing import (
    Shape,
    Shaped,
    agreed,
    broadcast,
    diagonal_shape,
    element_count,
    is_known,
    like_first,
    numbers_in,
    running,
    with_size,
)


def _copy(view: torch.Tensor) -> torch.Tensor:
    return view.clone(memory_format=torch.contiguous_format)


def joined_shape(x: Sequence[Shaped], axis: int) -> Shape:
    rank = max(each.ndim for each in x)
    columns = list(zip(*(each.shape for each in x if each.ndim == rank), strict=True))
    return tuple(sum(sizes) if at == axis else agreed(*sizes) for at, sizes in enumerate(columns))


def _joined_gradient(g: Tensor, out: Tensor, x: list[Tensor], axis: Any) -> Gradients:
    if not are_plain(axis) or any(each.ndim != out.ndim or each.shape[axis] < 0 for each in x):
        return None
    return {"x": lambda: split(g, [each.shape[axis] for each in x], axis)}


@op(
    aliases=("cat", "concatenate"),
    one_dtype=True,
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=joined_shape,
    gradient=_joined_gradient,
)
def concat(x: Sequence[torch.Tensor], axis: Axis = 0) -> torch.Tensor:
    """Tensors of one dtype joined along an existing axis.

    The other axes must agree.

    >>> paddle.concat([paddle.ones([2, 3]), paddle.ones([2, 1])], axis=1).shape
    paddle.Size([2, 4])
    """
    ndim = max(each.ndim for each in of_one_dtype(x))
    return torch.cat(tuple(x), axis_index(axis, ndim))


def _stacked_shape(x: Sequence[Shaped], axis: int) -> Shape:
    shape = tuple(agreed(*sizes) for sizes in zip(*(each.shape for each in x), strict=True))
    axis %= len(shape) + 1
    return (*shape[:axis], len(x), *shape[axis:])


@op(
    one_dtype=True,
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=_stacked_shape,
    gradient=lambda g, out, x, axis: {"x": lambda: g.unbind(axis)},
)
def stack(x: Sequence[torch.Tensor], axis: int = 0) -> torch.Tensor:
    """Tensors of one dtype and shape joined along a new axis.

    >>> paddle.stack([paddle.ones([2, 3])] * 4, axis=1).shape
    paddle.Size([2, 4, 3])
    """
    return torch.stack(tuple(of_one_dtype(x)), axis_index(axis, x[0].ndim + 1))


def _piece_shapes(x: Shaped, num_or_sections: Any, axis: int) -> list[Shape]:
    if isinstance(num_or_sections, Shaped) and not num_or_sections.ndim:
        raise UnknownSizeError("the number of its results depends on a size that is not known yet")
    if isinstance(num_or_sections, int | np.integer):
        return [with_size(x.shape, axis, x.shape[axis] // int(num_or_sections))] * num_or_sections
    # A section that a tensor gives may turn out to be the -1.
    sizes = [n if n == -1 or is_at_least(n, 0) else new_size() for n in numbers_in(num_or_sections)]
    rest = x.shape[axis] - sum(sizes) - 1
    return [with_size(x.shape, axis, rest if size == -1 else size) for size in sizes]


@op(
    legacy="split_with_num",
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=_piece_shapes,
    gradient=lambda seeds, outs, x, sections, axis: {"x": lambda: concat(seeds, axis)},
)
def split(
    x: torch.Tensor, num_or_sections: int | Sequence[Any], axis: Axis = 0
) -> list[torch.Tensor]:
    """`x` cut into a number of equal pieces, or pieces of given sizes, one of which may be -1.

    An int is the number of pieces, where PyTorch's is their size.

    >>> [each.tolist() for each in paddle.arange(6).split(2)]
    [[0, 1, 2], [3, 4, 5]]
    >>> [each.tolist() for each in paddle.arange(6).split([1, -1])]
    [[0], [1, 2, 3, 4, 5]]
    """
    axis = axis_index(axis, x.ndim)
    length = x.shape[axis]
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


def slice_shapes(x: Shaped, axis: int, num: int | None) -> list[Shape]:
    if not isinstance(count := x.shape[axis] if num is None else num, int):
        raise UnknownSizeError("the number of its results depends on a size that is not known yet")
    return [with_size(x.shape, axis)] * count


@op(traits=Trait.REARRANGES | Trait.KEEPS_DTYPE, sizes=slice_shapes)
def unstack(x: torch.Tensor, axis: Axis = 0, num: int | None = None) -> list[torch.Tensor]:
    """Copies of the slices of `x` along `axis`, of which there must be `num`."""
    slices = x.unbind(axis_index(axis, x.ndim))
    if num is not None and num != len(slices):
        raise ValueError(f"num is {num}, but axis {axis} has size {len(slices)}")
    return [_copy(each) for each in slices]


def _expanded_shape(x: Shaped, shape: Sequence[Extent]) -> Shape:
    def size(old: Extent, new: Extent) -> Extent:
        if new in (-1, old) or (old != 1 and is_known(old)):
            return old
        return new if is_at_least(new, 0) else new_size()

    return tuple(map(size, (1,) * (len(shape) - x.ndim) + x.shape, shape))


@internal_op(
    ir_name="expand",
    legacy="expand_v2",
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=_expanded_shape,
)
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


def _tiled_shape(x: Shaped, repeat_times: Sequence[Extent]) -> Shape:
    pairs = itertools.zip_longest(x.shape[::-1], repeat_times[::-1], fillvalue=1)
    return tuple(size * times for size, times in pairs)[::-1]


@internal_op(ir_name="tile", traits=Trait.REARRANGES | Trait.KEEPS_DTYPE, sizes=_tiled_shape)
def tiled(x: torch.Tensor, repeat_times: ShapeLike) -> torch.Tensor:
    return x.tile(integers(repeat_times))


@composite()
def tile(x: Tensor, repeat_times: ShapeLike, *more: Any, name: str | None = None) -> Tensor:
    """`x` repeated whole along each axis. The counts line up with the last axes.

    >>> paddle.to_tensor([1, 2]).tile([2, 2]).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    return tiled(x, spread_sizes(repeat_times, more))


@composite(function=False)
def repeat(input: Tensor, repeats: ShapeLike, *more: int) -> Tensor:
    """`tile`, under PyTorch's name."""
    return tile(input, repeats, *more)


def _repeated_shape(x: Shaped, repeats: Any, axis: int | None) -> Shape:
    shape = running(x, axis)
    size = new_size() if isinstance(repeats, Shaped) else shape[axis or 0] * repeats
    return with_size(shape, axis or 0, size)


@op(sizes=_repeated_shape)
def repeat_interleave(
    x: torch.Tensor, repeats: int | torch.Tensor, axis: Axis = None
) -> torch.Tensor:
    """Each slice along `axis`, or each element of the flattened tensor, repeated in place."""
    along = None if axis is None else axis_index(axis, x.ndim)
    return widened_for_backward(x).repeat_interleave(repeats, along).to(x.dtype)


@op(aliases=("reverse",), traits=Trait.REARRANGES, sizes=like_first)
def flip(x: torch.Tensor, axis: Axes) -> torch.Tensor:
    """`x` reversed along each of `axis`."""
    return x.flip([axis_index(each, x.ndim) for each in integers(axis)])


def _turned_shape(x: Shaped, k: int, axes: Sequence[int]) -> Shape:
    sizes, (first, second) = list(x.shape), axes
    if k % 2:
        sizes[first], sizes[second] = sizes[second], sizes[first]
    return tuple(sizes)


@op(sizes=_turned_shape)
def rot90(x: torch.Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> torch.Tensor:
    """`x` turned by `k` right angles, from the first of `axes` towards the second."""
    return x.rot90(k, [axis_index(each, x.ndim) for each in axes])


@op(sizes=like_first)
def roll(x: torch.Tensor, shifts: ShapeLike, axis: Axes = None) -> torch.Tensor:
    """`x` rotated along each of `axis`, or as if it were flat."""
    axes = [] if axis is None else [axis_index(each, x.ndim) for each in integers(axis)]
    return x.roll(integers(shifts), axes)


@op(inplace=True, sizes=like_first)
def tril(x: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """Each matrix with zeros above the given diagonal."""
    return x.tril(diagonal)


@op(inplace=True, sizes=like_first)
def triu(x: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    """Each matrix with zeros below the given diagonal."""
    return x.triu(diagonal)


@op(
    legacy="diag_v2",
    sizes=lambda x, offset: (
        (x.numel + abs(offset),) * 2 if x.ndim < 2 else diagonal_shape(x, offset, 0, 1)
    ),
)
def diag(x: torch.Tensor, offset: int = 0, padding_value: float = 0) -> torch.Tensor:
    """A matrix with the vector `x` on a diagonal, or that diagonal of the matrix `x`."""
    x = torch.atleast_1d(x)
    if x.ndim != 1 or padding_value == 0:
        return x.diag(offset)
    elsewhere = ~torch.ones_like(x, dtype=torch.bool).diag(offset)
    return x.diag(offset).masked_fill(elsewhere, fill_number(padding_value, x.dtype))


@op(sizes=lambda x, offset: (x.numel + abs(offset),) * 2)
def diagflat(x: torch.Tensor, offset: int = 0) -> torch.Tensor:
    """A matrix with all the elements of `x` on a diagonal."""
    return x.diagflat(offset)


def _embedded_shape(x: Shaped, offset: int, dim1: int, dim2: int) -> Shape:
    square, others = {dim1 % (x.ndim + 1), dim2 % (x.ndim + 1)}, iter(x.shape)
    side = x.shape[-1] + abs(offset)
    return tuple(side if at in square else next(others) for at in range(x.ndim + 1))


@op(sizes=_embedded_shape)
def diag_embed(
    input: torch.Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1
) -> torch.Tensor:
    """Matrices over `dim1` and `dim2`, with the last axis of `input` on a diagonal."""
    return input.diag_embed(offset, dim1, dim2)


@op(one_dtype=True)
def block_diag(inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    """A matrix with the given ones along its diagonal. A vector is a row."""
    return torch.block_diag(*of_one_dtype(inputs))


@op(sizes=broadcast)
def broadcast_tensors(input: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies of the tensors, broadcast to one shape."""
    return [_copy(each) for each in torch.broadcast_tensors(*input)]


@op(
    method=False,
    one_dtype=True,
    sizes=lambda x: (element_count(each.numel for each in x), len(x))[: len(x)],
)
def cartesian_prod(x: Sequence[torch.Tensor]) -> torch.Tensor:
    """A row for each way to take one element from each vector."""
    return _copy(torch.cartesian_prod(*of_one_dtype(x)))


@op(sizes=lambda x, r: (new_size(), r)[: r + 1])
def combinations(x: torch.Tensor, r: int = 2, with_replacement: bool = False) -> torch.Tensor:
    """A row for each way to choose `r` elements of the vector `x`."""
    return torch.combinations(widened_for_backward(x), r, with_replacement).to(x.dtype)


def _grid_shape(inputs: Sequence[Shaped], indexing: str) -> Shape:
    sizes = [each.numel for each in inputs]
    return (*sizes[1::-1], *sizes[2:]) if indexing == "xy" else tuple(sizes)


@internal_op(ir_name="meshgrid", one_dtype=True, sizes=_grid_shape)
def grids(inputs: Sequence[torch.Tensor], indexing: str) -> list[torch.Tensor]:
    views = torch.meshgrid(*of_one_dtype(inputs), indexing=indexing)
    return [_copy(each) for each in views]


@composite(method=False)
def meshgrid(*args: Any, indexing: str = "ij", name: str | None = None) -> list[Tensor]:
    """For n vectors, or a list of them, n grids that each repeat one along the other axes.

    >>> rows, columns = paddle.meshgrid(paddle.arange(2), paddle.arange(3))
    >>> rows.tolist()
    [[0, 0, 0], [1, 1, 1]]
    """
    is_list = len(args) == 1 and isinstance(args[0], list | tuple)
    return grids(list(args[0] if is_list else args), indexing)
