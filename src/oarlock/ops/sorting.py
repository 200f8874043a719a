"""Ordering and searching. Ops that give only indices are never cast: rounding would make ties."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.declare import composite, op
from oarlock.core.dtypes import torch_dtype
from oarlock.core.op import Precision
from oarlock.core.symbols import new_size
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axis, DTypeLike, Number
from oarlock.ops.arguments import axis_index, flat_or_along
from oarlock.ops.promotion import computed_wide
from oarlock.ops.sizing import Shape, Shaped, like_first, reduced_shape, running, with_size


def _index_type(dtype: DTypeLike) -> torch.dtype:
    chosen = torch_dtype(dtype)
    if chosen not in (torch.int32, torch.int64):
        raise TypeError(f"indices are int32 or int64, got {dtype}")
    return chosen


def _position(
    find: Callable[..., torch.Tensor], x: torch.Tensor, axis: int | None, keepdim: bool
) -> torch.Tensor:
    ordered = x.to(torch.uint8) if x.dtype is torch.bool else x
    return find(ordered, None if axis is None else axis_index(axis, x.ndim), keepdim)


@op(legacy="arg_max", precision=Precision.EXEMPT, sizes=reduced_shape)
def argmax(
    x: torch.Tensor, axis: Axis = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> torch.Tensor:
    """The index of the first largest value along `axis`, or in the flattened tensor."""
    return _position(torch.argmax, x, axis, keepdim).to(_index_type(dtype))


@op(legacy="arg_min", precision=Precision.EXEMPT, sizes=reduced_shape)
def argmin(
    x: torch.Tensor, axis: Axis = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> torch.Tensor:
    """The index of the first smallest value along `axis`, or in the flattened tensor."""
    return _position(torch.argmin, x, axis, keepdim).to(_index_type(dtype))


@op(sizes=like_first)
def sort(
    x: torch.Tensor, axis: Axis = -1, descending: bool = False, stable: bool = False
) -> torch.Tensor:
    """The values in order along `axis`. The sort is always stable."""
    return x.sort(dim=axis_index(axis, x.ndim), descending=descending, stable=True).values


@composite()
def msort(input: Tensor) -> Tensor:
    """`sort` along the first axis."""
    return sort(input, 0)


@op(precision=Precision.EXEMPT, sizes=like_first)
def argsort(
    x: torch.Tensor, axis: Axis = -1, descending: bool = False, stable: bool = False
) -> torch.Tensor:
    """The indices that put the values in order along `axis`. The sort is always stable."""
    return x.argsort(dim=axis_index(axis, x.ndim), descending=descending, stable=True)


@op(legacy="top_k_v2", sizes=lambda x, k, axis: with_size(x.shape, -1 if axis is None else axis, k))
def topk(
    x: torch.Tensor,
    k: Number,
    axis: Axis = None,
    largest: bool = True,
    sorted: bool = True,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `k` largest or smallest values along `axis`, by default the last, and their indices."""
    along = axis_index(-1 if axis is None else axis, x.ndim)
    values, indices = x.topk(int(k), along, largest, sorted)
    return values, indices


@op(sizes=lambda x, axis, keepdim: reduced_shape(x, -1 if axis is None else axis, keepdim))
def kthvalue(
    x: torch.Tensor, k: int, axis: Axis = None, keepdim: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `k`th smallest value along `axis`, by default the last, and its index."""
    along = axis_index(-1 if axis is None else axis, x.ndim)
    ranked = torch.atleast_1d(x).argsort(dim=along, stable=True)
    if not 1 <= k <= ranked.size(along):
        raise ValueError(f"k must be from 1 to {ranked.size(along)}, got {k}")
    return _values_at(x, ranked.narrow(along, k - 1, 1).clone(), along, keepdim)


@op(sizes=reduced_shape)
def mode(
    x: torch.Tensor, axis: Axis = -1, keepdim: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """The smallest of the commonest values along `axis`, and the last index that it has."""
    along = axis_index(axis, x.ndim)
    ordered, origins = torch.atleast_1d(x).detach().movedim(along, -1).sort(stable=True)
    ordered = ordered.contiguous()
    ends = torch.searchsorted(ordered, ordered, right=True)
    commonest = (ends - torch.searchsorted(ordered, ordered)).argmax(-1, keepdim=True)
    indices = origins.gather(-1, ends.gather(-1, commonest) - 1)
    return _values_at(x, indices.movedim(-1, along), along, keepdim)


def _values_at(
    x: torch.Tensor, indices: torch.Tensor, axis: int, keepdim: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    values = torch.atleast_1d(x).gather(axis, indices)
    if keepdim and x.ndim:
        return values, indices
    return values.squeeze(axis), indices.squeeze(axis)


def _declare_running(extreme: str, name: str) -> None:
    def kernel(
        x: torch.Tensor, axis: Axis = None, dtype: DTypeLike = "int64"
    ) -> tuple[torch.Tensor, torch.Tensor]:
        values, indices = getattr(torch, name)(*flat_or_along(x, axis))
        return values, indices.to(_index_type(dtype))

    kernel.__name__ = name
    kernel.__doc__ = f"The {extreme} value so far along `axis`, and the last index that it had."
    op(sizes=running)(computed_wide(kernel))


_declare_running("largest", "cummax")
_declare_running("smallest", "cummin")


@op(
    legacy="where_index",
    precision=Precision.EXEMPT,
    sizes=lambda x, as_tuple: (new_size(),) if as_tuple else (new_size(), x.ndim),
)
def nonzero(x: torch.Tensor, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements: one row for each, or one vector for each axis.

    >>> paddle.nonzero(paddle.to_tensor([[0, 7], [8, 0]])).tolist()
    [[0, 1], [1, 0]]
    """
    return tuple(each.clone() for each in x.nonzero().unbind(1)) if as_tuple else x.nonzero()


@composite()
def argwhere(input: Tensor) -> Tensor:
    """A row of indices for each nonzero element."""
    return nonzero(input)


def _distinct_shapes(
    x: Shaped, return_index: bool, return_inverse: bool, return_counts: bool, axis: int | None
) -> list[Shape]:
    count, shape = new_size(), running(x, axis)
    extras = ((count, return_index), (shape[axis or 0], return_inverse), (count, return_counts))
    return [
        with_size(shape, axis or 0, count),
        *((size,) for size, is_wanted in extras if is_wanted),
    ]


@op(
    precision=Precision.EXEMPT,
    sizes=lambda x, return_inverse, return_counts, axis: _distinct_shapes(
        x, False, return_inverse, return_counts, axis
    ),
)
def unique_consecutive(
    x: torch.Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis = None,
    dtype: DTypeLike = "int64",
) -> Any:
    """One from each run of equal values, or of equal slices along `axis`.

    On request also: which run each input is in, and how long each run is.
    """
    along = None if axis is None else axis_index(axis, x.ndim)
    values, inverse, counts = torch.unique_consecutive(x.detach(), True, True, along)
    extras = [inverse.reshape(-1)] * bool(return_inverse) + [counts] * bool(return_counts)
    return (values, *(each.to(_index_type(dtype)) for each in extras)) if extras else values


@op(precision=Precision.EXEMPT, sizes=_distinct_shapes)
def unique(
    x: torch.Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
) -> Any:
    """The distinct values, or slices along `axis`, in order.

    On request also: where each first occurs, which of them each input is, and how many each has.
    """
    along = None if axis is None else axis_index(axis, x.ndim)
    values, inverse, counts = torch.unique(x.detach(), True, True, True, along)
    inverse = inverse.reshape(-1)
    extras = []
    if return_index:
        positions = torch.arange(len(inverse), device=x.device)
        extras.append(counts.scatter_reduce(0, inverse, positions, "amin", include_self=False))
    if return_inverse:
        extras.append(inverse)
    if return_counts:
        extras.append(counts)
    return (values, *(each.to(_index_type(dtype)) for each in extras)) if extras else values


@op(precision=Precision.EXEMPT, method=False, sizes=lambda sequence, values: values.shape)
def searchsorted(
    sorted_sequence: torch.Tensor,
    values: torch.Tensor,
    out_int32: bool = False,
    right: bool = False,
) -> torch.Tensor:
    """Where each value would go in the last axis of `sorted_sequence` to keep it in order."""
    common = torch.promote_types(sorted_sequence.dtype, values.dtype)
    sequence, values = (each.to(common).contiguous() for each in (sorted_sequence, values))
    return torch.searchsorted(sequence, values, out_int32=out_int32, right=right)


@composite()
def bucketize(
    x: Tensor,
    sorted_sequence: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Tensor:
    """Which of the intervals between the boundaries in `sorted_sequence` each element is in."""
    if sorted_sequence.ndim != 1:
        raise ValueError(f"sorted_sequence must be a vector, got {list(sorted_sequence.shape)}")
    return searchsorted(sorted_sequence, x, out_int32, right)
