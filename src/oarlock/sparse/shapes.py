"""Moving a sparse tensor's entries, and adding them up."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence

import torch

from oarlock.core.access import unwrap
from oarlock.core.dtypes import DTypeLike
from oarlock.core.sparse_tensor import SparseTensor, places_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.ops.arguments import axis_index, integers
from oarlock.sparse.creation import checked


def coalesce(x: Tensor, name: str | None = None) -> SparseTensor:
    """`x` in order, with the entries at one place added."""
    return checked(x).coalesce()


def is_same_shape(x: Tensor, y: Tensor) -> bool:
    """Whether two tensors, sparse or dense, have equal shapes."""
    return x.shape == y.shape


def transpose(x: Tensor, perm: Sequence[int], name: str | None = None) -> SparseTensor:
    """`x` with its axes in the order `perm`. The sparse ones must stay first."""
    source, order = checked(x), [axis_index(each, x.ndim) for each in perm]
    count = source.sparse_rank
    if sorted(order) != [*range(x.ndim)] or max(order[:count]) >= count:
        raise ValueError(f"perm must order all the axes, with the {count} sparse first: got {perm}")
    values = x.values().transpose([0, *(axis - count + 1 for axis in order[count:])])
    return source.like(values, source.places[order[:count]], [x.shape[axis] for axis in order])


def reshape(x: Tensor, shape: Sequence[int], name: str | None = None) -> SparseTensor:
    """`x` in another shape, with the same dense axes. 0 keeps a size, and -1 is worked out."""
    source, total = checked(x), math.prod(x.shape)
    sizes = [x.shape[at] if n == 0 and at < x.ndim else n for at, n in enumerate(integers(shape))]
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)):
        sizes[sizes.index(-1)] = total // known
    count = len(sizes) - source.dense_dim()
    is_kept = count > 0 and sizes[count:] == x.shape[source.sparse_rank :]
    if math.prod(sizes) != total or not is_kept or min(sizes) < 0:
        raise ValueError(
            f"cannot reshape {list(x.shape)} to {list(shape)}, keeping {x.dense_dim()} dense axes"
        )
    return source.like(x.values(), places_of(source.cell_keys(), sizes[:count]), sizes)


def slice(
    x: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    name: str | None = None,
) -> SparseTensor:
    """The part of `x` from `starts` to `ends` along `axes`."""
    source, sizes = checked(x), list(x.shape)
    places, values = source.places.clone(), unwrap(x.values())
    for given, start, end in zip(*map(integers, (axes, starts, ends)), strict=True):
        axis = axis_index(given, x.ndim)
        kept = range(sizes[axis])[builtins.slice(start, end)]
        sizes[axis] = len(kept)
        if axis >= len(places):
            values = values.narrow(axis - len(places) + 1, kept.start, len(kept))
            continue
        places[axis] -= kept.start
        is_inside = (places[axis] >= 0) & (places[axis] < len(kept))
        places, values = places[:, is_inside], values[is_inside]
    return source.like(wrap(values), places, sizes)


def sum(
    x: Tensor,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """The sum along `axis`, or of everything. A result has an axis at least, and a CSR one all."""
    source, count = checked(x), checked(x).sparse_rank
    named = [] if axis is None else integers(axis)
    axes = {axis_index(each, x.ndim) for each in named} or {*range(x.ndim)}
    keeps = keepdim or x.is_sparse_csr()
    values = x.values() if dtype is None else x.values().astype(dtype)
    # The new axis makes it a sum even with no dense axes, which widens small integers.
    dense_axes = [each - count + 1 for each in axes if each >= count]
    values = values.unsqueeze(-1).sum([*dense_axes, values.ndim], dtype, keepdim=True)
    sizes = [1 if at in axes else size for at, size in enumerate(x.shape)]
    left = [at for at in range(x.ndim) if keeps or at not in axes]
    if not left or left[0] >= count:
        left.insert(0, 0)
    rows = [torch.zeros_like(row) if at in axes else row for at, row in enumerate(source.places)]
    places = torch.stack([rows[at] for at in left if at < count])
    shape = [sizes[at] for at in left]
    entries = wrap(unwrap(values).reshape(x.nnz(), *shape[len(places) :]))
    return source.like(entries, places, shape).coalesce()
