"""Gathers, scatters and embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import as_tensor
from oarlock.exchange.mappings.indexing import element_indices, put, with_value
from oarlock.exchange.signatures import (
    I32,
    I64,
    Bool,
    Number,
    Old,
    Str,
    Tensors,
    Unwritable,
    both_ways,
    paddle_op,
    writes,
)


@paddle_op()
def _gather(x: Tensor, index: Tensor, axis: Number = 0, *, overwrite: Old = None) -> Tensor:
    return ops.gather(x, index, axis)


_index_select = both_ways(
    "index_select", "index_select axis=dim", x=Tensor, index=Tensor, axis=(I32, 0)
)
writes("index_select")(lambda x, index, axis: _index_select(x, index.flatten(), axis))
both_ways("gather_nd", x=Tensor, index=Tensor)
both_ways(
    "scatter", "scatter index=Ids", x=Tensor, index=Tensor, updates=Tensor, overwrite=(Bool, True)
)
both_ways("scatter_nd_add", x=Tensor, index=Tensor, updates=Tensor)
both_ways("gather_tree", ids=Tensor, parents=Tensor)
_nonzero = both_ways("nonzero", "where_index", condition=Tensor)
writes("nonzero")(lambda x, as_tuple: _nonzero(x).unbind(1) if as_tuple else _nonzero(x))
_masked_select = both_ways("masked_select", x=Tensor, mask=Tensor)
writes("masked_select")(lambda x, mask: _masked_select(*ops.broadcast_tensors([x, mask])))


@paddle_op()
def _index_put(x: Tensor, indices: Tensors, value: Tensor, *, accumulate: Bool = False) -> Tensor:
    return ops.index_put(x, indices, value, accumulate)


@writes("index_put")
def _write_index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool
) -> Tensor:
    if not accumulate:
        return with_value(x, indices, value)
    positions = element_indices(x)[tuple(indices)]
    updates = value.expand(ops.sizes_of(positions)).flatten()
    return ops.scatter_nd_add(x.flatten(), positions.reshape([-1, 1]), updates).reshape(
        ops.sizes_of(x)
    )


@paddle_op("index_add", "index_add add_value=AddValue")
def _index_add(x: Tensor, index: Tensor, add_value: Tensor, *, axis: I32 = 0) -> Tensor:
    return ops.index_add(x, index, axis, add_value)


writes("index_add")(lambda x, index, axis, value: _index_add(x, index, value, axis))
writes("index_fill")(
    lambda x, index, axis, value: with_value(x, [*[slice(None)] * axis, index], value)
)


@paddle_op()
def _index_sample(x: Tensor, index: Tensor) -> Tensor:
    return ops.take_along_axis(x, index, 1, False)


@paddle_op("take_along_axis", "take_along_axis arr=Input indices=Index")
def _take_along_axis(arr: Tensor, indices: Tensor, *, axis: I32) -> Tensor:
    return ops.take_along_axis(arr, indices, axis, False)


def _spread(arr: Tensor, indices: Tensor, axis: int, broadcast: bool) -> Tensor:
    """The indices as Paddle's kernels take them: in full, and counted from the front."""
    sizes = ops.sizes_of(arr)
    indices = ops.where(indices < 0, indices + sizes[axis], indices)
    return indices.expand([*sizes[:axis], -1, *sizes[axis + 1 :]]) if broadcast else indices


@writes("take_along_axis")
def _write_take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool) -> Tensor:
    if broadcast:
        sizes = ops.sizes_of(
            ops.broadcast_tensors([ops.slice(each, [axis], [0], [1]) for each in (arr, indices)])[0]
        )
        arr = arr.expand([*sizes[:axis], -1, *sizes[axis + 1 :]])
    return _take_along_axis(arr, _spread(arr, indices, axis, broadcast), axis)


@paddle_op(
    "put_along_axis",
    "put_along_axis arr=Input indices=Index values=Value include_self=Include_self",
)
def _put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    axis: I32,
    reduce: Str = "assign",
    include_self: Bool = True,
) -> Tensor:
    return ops.put_along_axis(arr, indices, values, axis, reduce, include_self, False)


@writes("put_along_axis")
def _write_put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Any,
    axis: int,
    reduce: str,
    include_self: bool,
    broadcast: bool,
) -> Tensor:
    indices, values = _spread(arr, indices, axis, broadcast), as_tensor(values, arr.dtype)
    if broadcast or not values.ndim:
        values = values.expand(ops.sizes_of(indices))
    else:
        values = ops.slice(values, range(arr.ndim), [0] * arr.ndim, ops.sizes_of(indices))
    return _put_along_axis(arr, indices, values, axis, reduce, include_self)


@writes("masked_scatter")
def _write_masked_scatter(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    positions = element_indices(x).masked_select(mask)
    return put(x, positions, value.flatten()[: positions.numel()])


writes("diagonal_scatter")(lambda x, y, *where: put(x, element_indices(x).diagonal(*where), y))
writes("multiplex")(lambda xs, index: ops.stack(xs)[index.flatten(), ops.arange(index.numel())])
both_ways("multiplex", "multiplex inputs=X index=Ids", inputs=Tensors, index=Tensor)
both_ways("shard_index", index_num=I32, nshards=I32, shard_id=I32, ignore_value=(I32, -1))


@paddle_op(
    "viterbi_decode",
    "viterbi_decode potentials=Input moves=Transition lengths=Length -> Scores Path",
)
def _viterbi_decode(
    potentials: Tensor, moves: Tensor, lengths: Tensor, *, include_bos_eos_tag: Bool = True
) -> tuple[Tensor, Tensor]:
    scores, tags = ops.viterbi_decode(potentials, moves, lengths, include_bos_eos_tag)
    return scores, tags[:, : lengths.max()]


@writes("viterbi_decode")
def _write_viterbi(potentials: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    scores, tags = _viterbi_decode(potentials, *others)
    return scores, ops.pad(tags, [0, ops.sizes_of(potentials)[1] - ops.sizes_of(tags)[1]])


@writes("fill_diagonal_")
def _write_fill_diagonal(x: Tensor, value: Any, offset: int, wrap: bool) -> Tensor:
    if x.ndim != 2:
        raise Unwritable("of more than two axes")
    height, width = ops.sizes_of(x)
    rows = ops.arange(height).unsqueeze(1)
    rows = rows % (width + 1) if wrap else rows
    return x.masked_fill((rows + offset == ops.arange(width)) & (rows < width), value)


@writes("take")
def _write_take(x: Tensor, index: Tensor, mode: str) -> Tensor:
    if mode != "raise":
        index = index % x.size if mode == "wrap" else index.clip(0, x.size - 1)
    return x.flatten()[index]


@paddle_op("embedding", "lookup_table_v2 x=Ids weight=W")
def _embedding(x: Tensor, weight: Tensor, *, padding_idx: I64 = -1, sparse: Bool = False) -> Tensor:
    return ops.embedding(x, weight, None if padding_idx == -1 else padding_idx, False, False)


paddle_op("embedding_with_scaled_gradient")(_embedding.read)


@paddle_op("lookup_table", "lookup_table x=Ids weight=W")
def _embedding_of_column(x: Tensor, weight: Tensor, *, padding_idx: I64 = -1) -> Tensor:
    return _embedding.read(x.squeeze(-1), weight, padding_idx=padding_idx)


writes("embedding")(
    lambda x, weight, padding, *rest: _embedding(x, weight, -1 if padding is None else padding)
)
