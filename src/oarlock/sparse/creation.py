"""Sparse tensors from their parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock import ops
from oarlock.core.access import unwrap
from oarlock.core.dtypes import DTypeLike
from oarlock.core.places import PlaceLike
from oarlock.core.sparse_tensor import SparseTensor
from oarlock.core.tensor import Tensor


def checked(x: Any, name: str = "x") -> SparseTensor:
    if not isinstance(x, SparseTensor):
        got = "a dense one" if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"{name} must be a sparse tensor, got {got}")
    return x


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """`values[i]` at the place `indices[:, i]`. `shape` defaults to the smallest that fits.

    As in Paddle, a tensor given as `values` gets `stop_gradient` too, and is the result's values.
    """
    entries = _values(values, dtype, place, stop_gradient)
    places = _indices("indices", indices, 2, entries)
    return _assembled(places.long(), entries, shape, False, places.dtype)


def sparse_csr_tensor(
    crows: Any,
    cols: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """Row `r` has the `values` and `cols` from `crows[r]` to `crows[r + 1]`.

    In a batch, each matrix has its own part of `crows`, which starts at 0.
    """
    entries = _values(values, dtype, place, stop_gradient)
    starts, columns = _indices("crows", crows, 1, entries), _indices("cols", cols, 1, entries)
    if shape is None:
        batch = int((starts.diff() < 0).sum()) + 1
        rows = [*([batch] if batch > 1 else []), len(starts) // batch - 1]
        shape = [*rows, int(columns.max()) + 1 if len(columns) else 0]
    if len(shape) not in (2, 3) or entries.ndim != 1:
        raise ValueError(
            f"a CSR tensor has 2 or 3 axes and 1-D values, got the shape {list(shape)}"
        )
    batch, height = [1, *shape][-3:-1]
    if len(starts) != batch * (height + 1):
        raise ValueError(f"crows needs {batch * (height + 1)} elements, got {len(starts)}")
    table = starts.long().view(batch, height + 1)
    counts = table.diff().flatten()
    if table[:, 0].any() or (counts < 0).any() or counts.sum() != len(columns):
        raise ValueError(f"crows must rise from 0, and count the {len(columns)} entries")
    lines = torch.repeat_interleave(counts)
    places = torch.stack([lines // height, lines % height, columns.long()][-len(shape) :])
    return _assembled(places, entries, shape, True, starts.dtype)


def _values(given: Any, dtype: Any, place: PlaceLike | None, stop_gradient: bool) -> Tensor:
    if not isinstance(given, Tensor):
        return ops.to_tensor(given, dtype, place, stop_gradient)
    values = given if dtype is None else given.astype(dtype)
    values = values if place is None else values.to(place)
    values.stop_gradient = stop_gradient
    return values


def _indices(name: str, given: Any, rank: int, values: Tensor) -> torch.Tensor:
    data = unwrap(given if isinstance(given, Tensor) else ops.to_tensor(given))
    data = data if data.numel() or not data.is_floating_point() else data.long()
    if data.is_floating_point() or data.dtype is torch.bool:
        raise TypeError(f"{name} must be integers, got {data.dtype}")
    if data.ndim != rank:
        raise ValueError(f"{name} must be {rank}-D, got the shape {list(data.shape)}")
    return data.to(unwrap(values).device, copy=True)


def _assembled(
    places: torch.Tensor, values: Tensor, shape: Any, is_csr: bool, index_type: torch.dtype
) -> SparseTensor:
    count, rank = places.shape[1], len(places)
    if values.shape[:1] != [count]:
        raise ValueError(f"there are {count} places, but values has the shape {list(values.shape)}")
    least = (places.amax(1) + 1).tolist() if count else [0] * rank
    sizes = [*least, *values.shape[1:]] if shape is None else [int(each) for each in shape]
    fits = len(sizes) >= rank and sizes[rank:] == list(values.shape[1:])
    if not fits or any(map(int.__lt__, sizes, least)) or (places < 0).any():
        raise ValueError(
            f"the shape {sizes} must be at least {[*least, *values.shape[1:]]}, and equal to it "
            "along the dense axes. No index may be negative"
        )
    return SparseTensor(places, values, sizes, is_csr, index_type)
