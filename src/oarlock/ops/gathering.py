"""Reading and writing elements by index tensors. A negative index counts from the end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.declare import composite, op
from oarlock.core.deferred_errors import is_deferred, require, within
from oarlock.core.dtypes import dtype_label
from oarlock.core.op import Precision, Trait
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axis, Scalar, ShapeLike
from oarlock.ops.arguments import axis_index
from oarlock.ops.fills import fill_tensor
from oarlock.ops.promotion import of_one_dtype, widened, widened_for_backward
from oarlock.ops.ranges import in_bounds, index_into
from oarlock.ops.sizing import (
    Shape,
    Shaped,
    broadcast,
    broadcast_of,
    is_known,
    like_first,
    with_size,
)

_REDUCTIONS = {
    "add": "sum",
    "mul": "prod",
    "multiply": "prod",
    "mean": "mean",
    "amax": "amax",
    "amin": "amin",
}


def _checked(index: torch.Tensor) -> torch.Tensor:
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"indices must be int32 or int64, got {dtype_label(index.dtype)}")
    return index.long()


def _from_front(index: torch.Tensor, size: int) -> torch.Tensor:
    index = index_into(_checked(index), size)
    return torch.where(index < 0, index + size, index)


def _as_vector(index: torch.Tensor) -> torch.Tensor:
    if index.ndim > 1 and index.shape[1:] != (1,):
        raise ValueError(f"index must be a vector or a column, got shape {list(index.shape)}")
    return index.reshape(-1)


@op(sizes=lambda x, index, axis: with_size(x.shape, axis, index.numel))
def index_select(x: torch.Tensor, index: torch.Tensor, axis: Axis = 0) -> torch.Tensor:
    """The slices of `x` along `axis` that the vector `index` names."""
    axis = axis_index(axis, x.ndim)
    rows = _from_front(_as_vector(index), x.shape[axis])
    return widened_for_backward(x).index_select(axis, rows).to(x.dtype)


@composite()
def gather(x: Tensor, index: Any, axis: Any = None, name: str | None = None) -> Tensor:
    """`index_select`, except that a 0-D index drops the axis.

    In PyTorch's order, `gather(x, axis, index)`, it is `take_along_axis` without broadcasting.

    >>> x = paddle.arange(6).reshape([3, 2])
    >>> paddle.gather(x, paddle.to_tensor([2, 0])).tolist()
    [[4, 5], [0, 1]]
    """
    axis = 0 if axis is None else axis
    slices = index_select(x, index, axis)
    return slices.squeeze(axis) if index.ndim == 0 else slices


def _coordinates(x: torch.Tensor, index: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if index.ndim == 0 or not 0 < index.shape[-1] <= x.ndim:
        raise ValueError(f"the last axis of index must hold 1 to {x.ndim} coordinates")
    # A leading axis keeps PyTorch from reading 0-D coordinates as ints, which would give a view.
    return tuple(map(index_into, _checked(index)[None].unbind(-1), x.shape))


@op(
    sizes=lambda x, index: (
        index.shape[:-1] + x.shape[index.shape[-1] :] if is_known(index.shape[-1]) else None
    ),
    traits=Trait.RANK_VARIES,
)
def gather_nd(x: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """The elements or slices of `x` at the coordinates along the last axis of `index`.

    For an `index` of shape [..., k], the result's shape is [..., *x.shape[k:]].

    >>> x = paddle.arange(6).reshape([3, 2])
    >>> paddle.gather_nd(x, paddle.to_tensor([[2, 1], [0, 0]])).tolist()
    [5, 0]
    """
    if index.shape[-1:] == (0,):
        return x.expand(*index.shape[:-1], *x.shape).clone()
    return widened_for_backward(x)[_coordinates(x, index)].squeeze(0).to(x.dtype)


@op(one_dtype=True, sizes=like_first)
def scatter_nd_add(x: torch.Tensor, index: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    """`x` with `updates` added at the places that `gather_nd` would read."""
    of_one_dtype((x, updates))
    return widened(x).index_put(_coordinates(x, index), widened(updates), True).to(x.dtype)


@composite()
def scatter_nd(index: Tensor, updates: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """`scatter_nd_add` into zeros of the given shape."""
    return scatter_nd_add(updates.new_zeros(shape), index, updates)


@op(precision=Precision.FLOAT32, inplace=True, one_dtype=True, sizes=like_first)
def scatter(
    x: torch.Tensor, index: torch.Tensor, updates: torch.Tensor, overwrite: bool = True
) -> torch.Tensor:
    """`x` with the rows that `index` names replaced by those of `updates`.

    A row named twice takes the last update, or the sum of them all if `overwrite` is False.

    >>> rows = paddle.to_tensor([2, 2])
    >>> paddle.scatter(paddle.ones([3]), rows, paddle.to_tensor([4.0, 5.0]), False).tolist()
    [1.0, 1.0, 9.0]
    """
    of_one_dtype((x, updates))
    rows = _from_front(_as_vector(index), len(x))
    updates = updates[None] if index.ndim == 0 and updates.ndim < x.ndim else updates
    if len(updates) < len(rows) or updates.shape[1:] != x.shape[1:]:
        raise ValueError(f"updates must hold {len(rows)} rows of shape {list(x.shape[1:])}")
    updates = updates[: len(rows)]
    order = torch.arange(len(rows), device=x.device)
    last = order.new_zeros(len(x)).scatter_reduce(0, rows, order, "amax")
    if overwrite:
        # Only the last update of a row is added, so the order of the writes cannot matter.
        is_last = (last[rows] == order).view(-1, *[1] * (x.ndim - 1))
        updates = updates.masked_fill(~is_last, 0)
    return widened(x).index_fill(0, rows, 0).index_add(0, rows, widened(updates)).to(x.dtype)


@op(inplace=True, one_dtype=True, sizes=like_first)
def index_add(
    x: torch.Tensor, index: torch.Tensor, axis: Axis, value: torch.Tensor
) -> torch.Tensor:
    """`x` with the slices of `value` added to those along `axis` that `index` names."""
    of_one_dtype((x, value))
    axis = axis_index(axis, x.ndim)
    rows = _from_front(index, x.shape[axis])
    return widened(x).index_add(axis, rows, widened(value)).to(x.dtype)


@op(inplace=True, sizes=like_first)
def index_fill(
    x: torch.Tensor, index: torch.Tensor, axis: Axis, value: torch.Tensor | Scalar
) -> torch.Tensor:
    """`x` with `value` throughout the slices along `axis` that `index` names."""
    filling = fill_tensor(value, x.dtype, x.device).reshape(())
    along = axis_index(axis, x.ndim)
    rows = index_into(_checked(index), x.shape[along] if x.ndim else 1)
    return x.index_fill(along, rows, filling)


@op(inplace=True, one_dtype=True, sizes=like_first)
def index_put(
    x: torch.Tensor, indices: Sequence[torch.Tensor], value: torch.Tensor, accumulate: bool = False
) -> torch.Tensor:
    """`x` with `value` stored in, or added to, `x[indices]`."""
    of_one_dtype((x, value))
    return widened(x).index_put(in_bounds(x, indices), widened(value), accumulate).to(x.dtype)


def _along_axis(
    arr: torch.Tensor, indices: torch.Tensor, axis: int, broadcast: bool
) -> torch.Tensor:
    if indices.ndim != arr.ndim:
        raise ValueError(f"indices must have {arr.ndim} dimensions like arr, got {indices.ndim}")
    indices = _from_front(indices, arr.size(axis))
    if broadcast:
        return indices.expand(*arr.shape[:axis], -1, *arr.shape[axis + 1 :])
    return indices


def _taken_shape(arr: Shaped, indices: Shaped, axis: int, broadcast: bool) -> Shape:
    return (
        broadcast_of(with_size(arr.shape, axis, 1), indices.shape) if broadcast else indices.shape
    )


@op(aliases=("take_along_dim",), sizes=_taken_shape)
def take_along_axis(
    arr: torch.Tensor, indices: torch.Tensor, axis: Axis, broadcast: bool = True
) -> torch.Tensor:
    """For each position in `indices`, the element of `arr` there but at that index on `axis`."""
    axis = axis_index(axis, arr.ndim)
    source = widened_for_backward(arr)
    if broadcast and indices.ndim == arr.ndim:
        pairs = enumerate(zip(arr.shape, indices.shape, strict=True))
        source = source.expand([n if own == 1 and at != axis else own for at, (own, n) in pairs])
    indices = _along_axis(source, indices, axis, broadcast)
    return source.gather(axis, indices).to(arr.dtype)


@composite()
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of the matrix `x`, the elements that the same row of `index` names.

    `result[i, j] = x[i, index[i, j]]`.
    """
    if x.ndim != 2 or index.ndim != 2 or not could_match(x.shape[:1], index.shape[:1]):
        raise ValueError(
            f"x and index must be matrices with equally many rows, got shapes {list(x.shape)} "
            f"and {list(index.shape)}"
        )
    return take_along_axis(x, index, 1, broadcast=False)


@op(inplace=True, sizes=like_first)
def put_along_axis(
    arr: torch.Tensor,
    indices: torch.Tensor,
    values: torch.Tensor | Scalar,
    axis: Axis,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> torch.Tensor:
    """`arr` with `values` stored at, or reduced into, the places `take_along_axis` would read."""
    if reduce != "assign" and reduce not in _REDUCTIONS:
        raise ValueError(f"reduce must be assign or one of {', '.join(_REDUCTIONS)}: {reduce!r}")
    axis = axis_index(axis, arr.ndim)
    indices = _along_axis(arr, indices, axis, broadcast)
    source = fill_tensor(values, arr.dtype, arr.device)
    if broadcast or source.numel() == 1:
        source = source.expand(indices.shape)
    elif source.ndim == indices.ndim:
        source = source[tuple(slice(size) for size in indices.shape)]
    if reduce == "assign":
        return arr.scatter(axis, indices, source)
    reduced = widened(arr).scatter_reduce(
        axis, indices, widened(source), _REDUCTIONS[reduce], include_self=include_self
    )
    return reduced.to(arr.dtype)


@op()
def masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The elements of `x` where `mask` holds, as a vector."""
    return x.masked_select(mask)


@op(inplace=True, one_dtype=True, sizes=lambda x, mask: broadcast(x, mask))
def masked_scatter(x: torch.Tensor, mask: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """`x` with the elements of `value`, in order, wherever `mask` holds."""
    of_one_dtype((x, value))
    if is_deferred(x.device):
        mask = torch.broadcast_tensors(mask, x)[0]
        has_value = mask.flatten().cumsum(0).view(mask.shape) <= value.numel()
        require(has_value, ValueError, f"the mask picks more than the {value.numel()} values")
        mask = mask & has_value
    return x.masked_scatter(mask, value)


@op(sizes=lambda x, index: index.shape)
def take(x: torch.Tensor, index: torch.Tensor, mode: str = "raise") -> torch.Tensor:
    """Elements of the flattened `x`. An index out of range may also `'wrap'` round or `'clip'`."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    index = _checked(index)
    if mode == "raise":
        index = index_into(index, x.numel())
    else:
        index = index % x.numel() if mode == "wrap" else index.clamp(0, x.numel() - 1)
    return widened_for_backward(x).reshape(-1)[index[None]].squeeze(0).to(x.dtype)


@op(one_dtype=True, sizes=lambda inputs, index: (index.numel, *inputs[0].shape[1:]))
def multiplex(inputs: Sequence[torch.Tensor], index: torch.Tensor) -> torch.Tensor:
    """Row `i` of `inputs[index[i]]`, for each `i`."""
    choices = index_into(_checked(_as_vector(index)), len(inputs))
    if len(choices) > len(inputs[0]):
        raise IndexError(f"{len(choices)} rows cannot be chosen from {len(inputs[0])}")
    rows = torch.arange(len(choices), device=index.device)
    return torch.stack(tuple(of_one_dtype(inputs)))[choices, rows]


@op(precision=Precision.EXEMPT, sizes=like_first)
def shard_index(
    input: torch.Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> torch.Tensor:
    """Each index within shard `shard_id` of `index_num`, or `ignore_value` if it is in another."""
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_id must be from 0 to {nshards - 1}, got {shard_id}")
    message = f"the indices must be from 0 to {index_num - 1}, got {{}}"
    within(_checked(input), range(index_num), ValueError, message)
    size = -(-index_num // nshards)
    return (input % size).masked_fill(_checked(input) // size != shard_id, ignore_value)
