"""Ordering and searching. Ops that give only indices are never cast: rounding would make ties."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.declare import op
from oarlock.core.dtypes import torch_dtype
from oarlock.core.op import Precision
from oarlock.core.typing import DTypeLike
from oarlock.ops.arguments import axis_index
from oarlock.ops.promotion import promoted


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


@op(legacy="arg_max", precision=Precision.EXEMPT)
def argmax(
    x: torch.Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> torch.Tensor:
    """The index of the first largest value along `axis`, or in the flattened tensor."""
    return _position(torch.argmax, x, axis, keepdim).to(_index_type(dtype))


@op(legacy="arg_min", precision=Precision.EXEMPT)
def argmin(
    x: torch.Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> torch.Tensor:
    """The index of the first smallest value along `axis`, or in the flattened tensor."""
    return _position(torch.argmin, x, axis, keepdim).to(_index_type(dtype))


@op()
def sort(
    x: torch.Tensor, axis: int = -1, descending: bool = False, stable: bool = False
) -> torch.Tensor:
    """The values in order along `axis`. The sort is always stable."""
    return x.sort(dim=axis_index(axis, x.ndim), descending=descending, stable=True).values


@op(precision=Precision.EXEMPT)
def argsort(
    x: torch.Tensor, axis: int = -1, descending: bool = False, stable: bool = False
) -> torch.Tensor:
    """The indices that put the values in order along `axis`. The sort is always stable."""
    return x.argsort(dim=axis_index(axis, x.ndim), descending=descending, stable=True)


@op(legacy="top_k_v2")
def topk(
    x: torch.Tensor,
    k: int | torch.Tensor,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `k` largest or smallest values along `axis`, by default the last, and their indices."""
    along = axis_index(-1 if axis is None else axis, x.ndim)
    values, indices = x.topk(int(k), along, largest, sorted)
    return values, indices


@op(legacy="where_index", precision=Precision.EXEMPT)
def nonzero(x: torch.Tensor, as_tuple: bool = False) -> Any:
    """The indices of the nonzero elements: one row for each, or one vector for each axis."""
    return tuple(each.clone() for each in x.nonzero().unbind(1)) if as_tuple else x.nonzero()


@op(precision=Precision.EXEMPT)
def unique(
    x: torch.Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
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


@op(precision=Precision.EXEMPT, method=False)
def searchsorted(
    sorted_sequence: torch.Tensor,
    values: torch.Tensor,
    out_int32: bool = False,
    right: bool = False,
) -> torch.Tensor:
    """Where each value would go in the last axis of `sorted_sequence` to keep it in order."""
    sequence, values = (each.contiguous() for each in promoted(sorted_sequence, values))
    return torch.searchsorted(sequence, values, out_int32=out_int32, right=right)
