"""Sorting, and the positions of extremes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.reductions import along, listed, summable
from oarlock.exchange.signatures import (
    I32,
    I64,
    Bool,
    DType,
    I32s,
    Number,
    Unused,
    both_ways,
    paddle_op,
    writes,
)


def _declare_position(name: str) -> None:
    @paddle_op(f"arg{name}", f"arg_{name}")
    def op(
        x: Tensor, axis: Number, *, keepdims: Bool = False, flatten: Bool = False, dtype: DType
    ) -> Any:
        return getattr(ops, f"arg{name}")(x, None if flatten else axis, keepdims, dtype or "int64")

    @writes(f"arg{name}")
    def write(x: Tensor, axis: Any, keepdim: bool, dtype: Any) -> Tensor:
        keeps = keepdim and axis is not None
        found = op(*along(x, axis), keepdims=keeps, dtype=dtypes.as_dtype(dtype))
        return found.reshape([1] * x.ndim) if keepdim and axis is None else found

    running = both_ways(f"cum{name}", f"cum{name} -> Out Indices", axis=I32, dtype=DType)
    writes(f"cum{name}")(lambda x, axis, dtype: running(*along(x, axis), dtypes.as_dtype(dtype)))


_declare_position("max")
_declare_position("min")


@paddle_op("argsort", "argsort -> Out Indices")
def _argsort(x: Tensor, *, axis: I32 = -1, descending: Bool = False, stable: Bool = False) -> Any:
    order = ops.argsort(x, axis, descending, stable)
    return ops.take_along_axis(x, order, axis) if x.ndim else x, order


writes("sort")(lambda x, *options: _argsort(summable(x), *options)[0])
writes("argsort")(lambda x, *options: _argsort(summable(x), *options)[1])


@paddle_op("topk", "top_k_v2 -> Out Indices", "top_k -> Out Indices")
def _topk(
    x: Tensor, k: Number = 1, *, axis: I32 = -1, largest: Bool = True, sorted: Bool = True
) -> Any:
    return tuple(ops.topk(x, k, axis, largest, sorted))


writes("topk")(lambda x, k, axis, *rest: _topk(summable(x), k, -1 if axis is None else axis, *rest))
_kthvalue = both_ways("kthvalue", "kthvalue -> Out Indices", k=I64, axis=I32, keepdim=Bool)
writes("kthvalue")(lambda x, k, axis, keep: _kthvalue(x, k, -1 if axis is None else axis, keep))
both_ways("searchsorted", sorted_sequence=Tensor, values=Tensor, out_int32=Bool, right=Bool)
both_ways("bincount", x=Tensor, weights=(Tensor, None), minlength=(Number, 0))


@paddle_op("unique", "unique -> Out Indices Index Counts")
def _unique(
    x: Tensor,
    *,
    return_index: Bool = False,
    return_inverse: Bool = False,
    return_counts: Bool = False,
    axis: I32s = (),
    dtype: DType,
    is_sorted: Bool = False,
) -> Any:
    if not is_sorted:
        raise NotImplementedError("unique is only supported with is_sorted")
    wanted = (return_index, return_inverse, return_counts)
    found = ops.unique(x, *wanted, axis[0] if axis else None, dtype)
    return _with_gaps(found, wanted, dtype)


@writes("unique")
def _write_unique(
    x: Tensor, index: bool, inverse: bool, counts: bool, axis: Any, *rest: Any
) -> Any:
    found = _unique(x, index, inverse, counts, listed(axis), dtypes.as_dtype(rest[0]), True)
    return [*itertools.compress(found, (True, index, inverse, counts))]


@paddle_op("unique_consecutive", "unique_consecutive -> Out Index Counts")
def _unique_consecutive(
    x: Tensor, *, return_inverse: Bool, return_counts: Bool, axis: I32s = (), dtype: DType
) -> Any:
    wanted = (return_inverse, return_counts)
    found = ops.unique_consecutive(x, *wanted, axis[0] if axis else None, dtype)
    return _with_gaps(found, wanted, dtype)


@writes("unique_consecutive")
def _write_unique_consecutive(x: Tensor, inverse: bool, counts: bool, axis: Any, dtype: Any) -> Any:
    found = _unique_consecutive(x, inverse, counts, listed(axis), dtypes.as_dtype(dtype))
    return [*itertools.compress(found, (True, inverse, counts))]


def _with_gaps(found: Any, wanted: Sequence[bool], dtype: dtypes.dtype) -> Any:
    """Paddle's op has a result even for what was not asked for."""
    first, *rest = found if any(wanted) else [found]
    return first, *(rest.pop(0) if each else Unused(dtype) for each in wanted)
