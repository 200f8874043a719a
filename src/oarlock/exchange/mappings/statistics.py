"""Medians, counts and differences."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import widened
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    F32,
    I32,
    I64,
    Bool,
    Shape,
    Str,
    Unused,
    both_ways,
    paddle_op,
    writes,
)

both_ways("mode", "mode -> Out Indices", axis=I32, keepdim=Bool)
both_ways("reduce_as", x=Tensor, target=Tensor)


def _declare_median(name: str, positions: str) -> None:
    @paddle_op(name, f"{name} axis=AxisTensor|AxisTensorList|axis -> {positions}")
    def op(x: Tensor, *, axis: Shape = (), keepdim: Bool = False, mode: Str = "avg") -> Any:
        along = axis[0] if len(axis) == 1 else list(axis) or None
        found = getattr(ops, name)(x, along, keepdim, mode)
        return (found, Unused()) if isinstance(found, Tensor) else tuple(found)


_declare_median("median", "out medians")
_declare_median("nanmedian", "Out MedianIndex")


@writes("median")
def _write_median(x: Tensor, axis: int | None, keepdim: bool, mode: str) -> Any:
    rows, along = (x.flatten(), 0) if axis is None else (x, axis)
    count, order = ops.sizes_of(rows)[along], ops.argsort(rows, along, stable=True)
    lower, upper = (
        ops.slice(order, [along], [at], [at + 1]) for at in ((count - 1) // 2, count // 2)
    )
    found = ops.take_along_axis(rows, lower, along, False)
    if mode == "avg":
        found = widened(found) / 2 + ops.take_along_axis(rows, upper, along, False) / 2
    if x.dtype.is_floating_point:
        found = ops.where(rows.isnan().any(along, keepdim=True), math.nan, found)
    if axis is None:
        return found.reshape([1] * x.ndim * keepdim)
    return [
        each if keepdim else each.squeeze(axis) for each in (found, lower)[: 1 + (mode == "min")]
    ]


@writes("nanmean")
def _write_nanmean(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    total = ops.where(x.isnan(), 0.0, widened(x)).sum(axis, keepdim=keepdim)
    return total / (~x.isnan()).sum(axis, keepdim=keepdim).astype(total.dtype)


@paddle_op("histogram", "histogram input=X")
def _histogram(
    input: Tensor,
    weight: Tensor | None = None,
    *,
    bins: I64,
    min: F32,
    max: F32,
    density: Bool = False,
) -> Tensor:
    return ops.histogram(input, bins, min, max, weight, density)


writes("histogram")(
    lambda x, bins, low, high, weight, density: _histogram(x, weight, bins, low, high, density)
)


@writes("diff")
def _write_diff(x: Tensor, n: int, axis: Any, prepend: Any, append: Any) -> Tensor:
    (axis,) = numbers_of(axis)
    x = ops.concat([each for each in (prepend, x, append) if each is not None], axis)
    for _ in range(n):
        later, earlier = (
            ops.narrow(x, axis, 1, ops.sizes_of(x)[axis] - 1),
            ops.slice(x, [axis], [0], [-1]),
        )
        x = later - earlier if x.dtype.is_floating_point or x.is_integer() else later ^ earlier
    return x


@writes("cosine_similarity")
def _write_cosine_similarity(x: Tensor, y: Tensor, axis: int, epsilon: float) -> Tensor:
    x, y = ops.broadcast_tensors([widened(x), widened(y)])
    norms = x.square().sum(axis).sqrt() * y.square().sum(axis).sqrt()
    return (x * y).sum(axis) / ops.maximum(norms, epsilon)


@writes("cumulative_trapezoid")
def _write_running_area(y: Tensor, x: Tensor | None, dx: Any, axis: int) -> Tensor:
    return _areas(y, x, dx, axis).cumsum(axis)


writes("trapezoid")(lambda y, x, dx, axis: _areas(y, x, dx, axis).sum(axis))


def _areas(y: Tensor, x: Tensor | None, dx: Any, axis: int) -> Tensor:
    heights = ops.slice(widened(y), [axis], [0], [-1]) + widened(y).diff(axis=axis) / 2
    if x is None:
        return heights if dx is None else heights * dx
    x = x.reshape([-1] + [1] * (y.ndim - 1 - axis % y.ndim)) if x.ndim == 1 else x
    return heights * x.diff(axis=axis % y.ndim - y.ndim)
