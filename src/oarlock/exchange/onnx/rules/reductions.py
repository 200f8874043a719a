"""Sums, extremes, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.onnx.builder import Builder, Wire, fixed, rewrites, translates
from oarlock.exchange.signatures import Unwritable

# An axis of unknown size is taken to have fewer than 2 to this power elements.
_MOST_DOUBLINGS = 31


def _reduced(g: Builder, op: str, x: Wire, axis: Any, keepdim: bool) -> Wire:
    if not x.shape:
        return x
    # ONNX Runtime overlooks a negative axis of an empty tensor.
    axes = axis if isinstance(axis, Wire) else [each % len(x.shape) for each in axis]
    return g.reduced(op, x, axes, keepdim)


def _counted(g: Builder, x: Wire, axis: Any, keepdim: bool) -> Wire:
    return _reduced(g, "ReduceSum", g.cast(x, dtypes.int64), axis, keepdim)


def _declare(name: str) -> None:
    @translates(name)
    def translate(g: Builder, x: Wire, axis: Any, keepdim: bool, **_: Any) -> Wire:
        result = _reduced(g, f"Reduce{name.title()}", x, axis, keepdim)
        if name not in ("max", "min") or not x.dtype.is_floating_point:
            return result
        # ONNX leaves open what a NaN does to an extreme.
        count = _counted(g, g.IsNaN(x)._replace(shape=x.shape), axis, keepdim)
        return g.Where(g.Greater(count, 0), math.nan, result)


for _name in ("sum", "prod", "mean", "max", "min"):
    _declare(_name)

translates("any")(lambda g, x, axis, keepdim, **_: g.Greater(_counted(g, x, axis, keepdim), 0))
rewrites("all")(lambda x, axis, keepdim, **_: ~(~x).any(list(axis) or None, keepdim))


def _declare_position(name: str, op: str) -> None:
    @translates(name)
    def translate(g: Builder, x: Wire, axis: Any, keepdims: bool, **_: Any) -> Wire:
        if not x.shape:
            return g.constant(0, dtypes.int64)
        along = {"axis": fixed(axis, "axis"), "keepdims": int(keepdims)}
        found = getattr(g, op)(x, **along)
        if not x.dtype.is_floating_point:
            return found
        holes = g.cast(g.IsNaN(x), dtypes.int32)
        has_nan = g.Greater(g.reduced("ReduceMax", holes, [axis % len(x.shape)], keepdims), 0)
        return g.Where(has_nan, g.ArgMax(holes, **along), found)


_declare_position("argmax", "ArgMax")
_declare_position("argmin", "ArgMin")


# Running totals

translates("cumsum")(
    lambda g, x, axis, **_: g.CumSum(x, g.scalar(axis, dtypes.int64)) if x.shape else x
)


def _scanned(combine: Callable[..., Any], axis: int, *xs: Tensor) -> list[Tensor]:
    """Each round combines every total with the one that ends where it begins."""
    if not xs[0].ndim:
        return list(xs)
    size, totals = xs[0].shape[axis], [each.moveaxis(axis, -1) for each in xs]
    for power in range(_MOST_DOUBLINGS if size == -1 else max(size - 1, 0).bit_length()):
        span = 1 << power
        joined = combine(*(x[..., :-span] for x in totals), *(x[..., span:] for x in totals))
        totals = [ops.concat([x[..., :span], y], -1) for x, y in zip(totals, joined, strict=True)]
    return [each.moveaxis(-1, axis) for each in totals]


rewrites("cumprod")(lambda x, dim, **_: _scanned(lambda a, b: [a * b], dim, x)[0])
rewrites("logcumsumexp")(
    lambda x, axis, **_: _scanned(lambda a, b: [ops.logaddexp(a, b)], axis, x)[0]
)


def _declare_running(name: str, wins: Callable[[Tensor, Tensor], Tensor]) -> None:
    def combine(earlier: Tensor, at: Tensor, later: Tensor, later_at: Tensor) -> list[Tensor]:
        is_later = wins(later, earlier) | later.isnan()
        return [ops.where(is_later, later, earlier), ops.where(is_later, later_at, at)]

    @rewrites(name)
    def rewrite(x: Tensor, axis: int, dtype: dtypes.dtype) -> list[Tensor]:
        return _scanned(combine, axis, x, ops.ones_like(x, dtypes.int64).cumsum(axis) - 1)


_declare_running("cummax", ops.greater_equal)
_declare_running("cummin", ops.less_equal)


# Sorting


def _top(g: Builder, x: Wire, count: Wire, axis: int, largest: bool) -> list[Wire]:
    if not x.shape:
        return [x, g.constant(0, dtypes.int64)]
    # A NaN counts as the largest, and ONNX gives it no place.
    keys = g.Where(g.IsNaN(x), math.inf, x) if x.dtype.is_floating_point else x
    operands, types = [keys, g.Reshape(count, [1])], [x.dtype, dtypes.int64]
    _, places = g.several("TopK", operands, types, axis=axis, largest=int(largest))
    return [g.GatherElements(x, places, axis=axis), places]


@translates("topk")
def _topk(g: Builder, x: Wire, k: Any, axis: int, largest: bool, **_: Any) -> list[Wire]:
    return _top(g, x, g.scalar(k, dtypes.int64), axis, largest)


@translates("argsort")
def _argsort(g: Builder, x: Wire, axis: int, descending: bool, **_: Any) -> list[Wire]:
    return _top(g, x, g.Gather(g.Shape(x), axis), axis, descending)


@rewrites("kthvalue")
def _kthvalue(x: Tensor, k: int, axis: int, keepdim: bool) -> list[Tensor]:
    found = [ops.slice(each, [axis], [k - 1], [k]) for each in x.topk(k, axis, largest=False)]
    return found if keepdim else [each.squeeze(axis) for each in found]


@rewrites("searchsorted")
def _searchsorted(sorted_sequence: Tensor, values: Tensor, right: bool, **_: Any) -> Tensor:
    size, known = ops.sizes_of(sorted_sequence)[-1], sorted_sequence.shape[-1]
    wanted = values.flatten() if sorted_sequence.ndim == 1 else values
    counts = ops.zeros_like(wanted, dtypes.int64)
    for power in reversed(range(_MOST_DOUBLINGS if known == -1 else known.bit_length())):
        more = ops.minimum(counts + (1 << power), size)
        last = ops.take_along_axis(sorted_sequence, more - 1, -1, False)
        counts = ops.where(last > wanted if right else last >= wanted, counts, more)
    return counts.reshape(ops.sizes_of(values))


@rewrites("bincount")
def _bincount(x: Tensor, weights: Tensor | None, minlength: Any) -> Tensor:
    x = x.astype(dtypes.int64)
    weights = ops.ones_like(x) if weights is None else weights
    count = ops.concat([x + 1, ops.full([1], minlength, dtypes.int64)]).max()
    return ops.scatter_nd_add(ops.zeros([count], weights.dtype), x.unsqueeze(1), weights)


@translates("unique")
def _unique(g: Builder, x: Wire, axis: Any, **_: Any) -> list[Wire]:
    if x.dtype is dtypes.float16:
        raise Unwritable("it is in half precision")
    x = x if x.dtype.is_floating_point else g.cast(x, dtypes.int64)
    along = {"axis": axis[0]} if axis else {}
    return g.several("Unique", [x], [x.dtype, *[dtypes.int64] * 3], **along)
