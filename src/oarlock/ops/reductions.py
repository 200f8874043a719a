"""Reductions and running totals. `axis=None` means every axis, and half inputs sum in float32."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch

from oarlock.core.declare import composite, op
from oarlock.core.dtypes import torch_dtype
from oarlock.core.op import Gradients, Precision
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, Axis, DTypeLike
from oarlock.ops.arguments import are_plain, axis_index, flat_or_along, reduced_axes
from oarlock.ops.promotion import as_floating, widened
from oarlock.ops.queries import shape_of
from oarlock.ops.sizing import reduced_shape, running

_BLACK = Precision.FLOAT32_AT_O1


def _is_integral(x: torch.Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())


def _converted(x: torch.Tensor, dtype: DTypeLike | None) -> torch.Tensor:
    return x if dtype is None else x.to(torch_dtype(dtype))


def _total_type(x: torch.Tensor, dtype: DTypeLike | None) -> torch.dtype:
    if dtype is not None:
        return torch_dtype(dtype)
    return torch.int64 if _is_integral(x) else x.dtype


def _summed(x: torch.Tensor, total: torch.dtype) -> torch.Tensor:
    """`x` as terms of a sum of dtype `total`: floating terms are not rounded to it first."""
    if total.is_floating_point and x.is_floating_point():
        return widened(x.to(torch.promote_types(x.dtype, total)))
    return widened(x.to(total))


def _spread(g: Tensor, x: Tensor, axis: list[int] | None, keepdim: bool) -> Tensor:
    """The seed of a reduction, repeated over the axes that it reduced."""
    if not keepdim and axis and len(axis) < x.ndim:
        g = g.unsqueeze(sorted(axis))
    return g.expand(shape_of(x))


@op(
    legacy="reduce_sum",
    precision=Precision.TOTAL,
    sizes=reduced_shape,
    gradient=lambda g, out, x, axis, dtype, keepdim: (
        {"x": lambda: _spread(g, x, axis, keepdim)} if are_plain(axis) else None
    ),
)
def sum(
    x: torch.Tensor, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False
) -> torch.Tensor:
    """The sum over `axis`. Integers and booleans give int64.

    `axis` is an int or a list, and by default every axis. `keepdim` leaves those axes with size 1.
    Half values are added up in float32.
    """
    if dtype is None and x.dtype is torch.float32:
        return x.sum(reduced_axes(axis, x.ndim), keepdim)
    total = _total_type(x, dtype)
    return _summed(x, total).sum(reduced_axes(axis, x.ndim), keepdim).to(total)


def _mean_gradient(g: Tensor, out: Tensor, x: Tensor, axis: Any, keepdim: bool) -> Gradients:
    if not are_plain(axis) or x.ndim == 0 or 0 in x.shape:
        return None

    def gradient() -> Tensor:
        sizes = [
            x.shape[at] if x.shape[at] != -1 else shape_of(x)[at] for at in axis or range(x.ndim)
        ]
        return _spread(g / functools.reduce(operator.mul, sizes), x, axis, keepdim)

    return {"x": gradient}


@op(legacy="reduce_mean", precision=_BLACK, sizes=reduced_shape, gradient=_mean_gradient)
def mean(x: torch.Tensor, axis: Axes = None, keepdim: bool = False) -> torch.Tensor:
    """The mean over `axis`. That of integers is an integer, rounded towards zero."""
    if axis is None and not keepdim and x.dtype is torch.float32:
        return x.mean()
    if x.is_floating_point() or x.is_complex():
        return widened(x).mean(reduced_axes(axis, x.ndim), keepdim).to(x.dtype)
    if x.dtype is torch.bool:
        raise TypeError("a bool tensor has no mean: convert it with astype('float32')")
    axes = reduced_axes(axis, x.ndim)
    count = math.prod(x.shape[each] for each in axes) if x.ndim else 1
    # Quotients and remainders are summed apart, since the sum itself could wrap round.
    rests = (x.long() % count).sum(axes, keepdim)
    floor = (x.long() // count).sum(axes, keepdim) + rests // count
    return (floor + ((floor < 0) & (rests % count > 0))).to(x.dtype)


@op(legacy="reduce_prod", precision=Precision.TOTAL, sizes=reduced_shape)
def prod(
    x: torch.Tensor, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
) -> torch.Tensor:
    """The product over `axis`."""
    x = _converted(x, dtype)
    product = widened(x)
    for each in sorted(reduced_axes(axis, x.ndim), reverse=True):
        product = product.prod(each, keepdim)
    return product.to(x.dtype, copy=x.ndim == 0)


@op(legacy=("reduce_max", "reduce_amax"), aliases=("amax",), sizes=reduced_shape)
def max(x: torch.Tensor, axis: Axes = None, keepdim: bool = False) -> torch.Tensor:
    """The largest value over `axis`. Ties share the gradient.

    `axis` is an int or a list, and by default every axis. It gives the values alone; `argmax` gives
    the indices.
    """
    return x.amax(reduced_axes(axis, x.ndim), keepdim)


@op(legacy=("reduce_min", "reduce_amin"), aliases=("amin",), sizes=reduced_shape)
def min(x: torch.Tensor, axis: Axes = None, keepdim: bool = False) -> torch.Tensor:
    """The smallest value over `axis`. Ties share the gradient."""
    return x.amin(reduced_axes(axis, x.ndim), keepdim)


@op(legacy="reduce_all", precision=Precision.EXEMPT, sizes=reduced_shape)
def all(x: torch.Tensor, axis: Axes = None, keepdim: bool = False) -> torch.Tensor:
    """Whether every element along `axis` is nonzero."""
    return x.bool().all(reduced_axes(axis, x.ndim), keepdim)


@op(legacy="reduce_any", precision=Precision.EXEMPT, sizes=reduced_shape)
def any(x: torch.Tensor, axis: Axes = None, keepdim: bool = False) -> torch.Tensor:
    """Whether some element along `axis` is nonzero."""
    return x.bool().any(reduced_axes(axis, x.ndim), keepdim)


@composite()
def count_nonzero(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """The number of nonzero elements along `axis`."""
    return sum(x.astype("bool"), axis, keepdim=keepdim)


@op(precision=_BLACK, sizes=reduced_shape)
def var(
    x: torch.Tensor, axis: Axes = None, unbiased: bool | None = None, keepdim: bool = False
) -> torch.Tensor:
    """The variance over `axis`, divided by n - 1 unless `unbiased` is False."""
    correction = int(unbiased is None or unbiased)
    axes = reduced_axes(axis, x.ndim)
    return widened(x).var(axes, correction=correction, keepdim=keepdim).to(x.dtype)


@op(precision=_BLACK, sizes=reduced_shape)
def std(
    x: torch.Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False
) -> torch.Tensor:
    """The square root of `var`."""
    x, axes = as_floating(x), reduced_axes(axis, x.ndim)
    return widened(x).std(axes, correction=int(unbiased), keepdim=keepdim).to(x.dtype)


@op(sizes=reduced_shape)
def logsumexp(x: torch.Tensor, axis: Axes = None, keepdim: bool = False) -> torch.Tensor:
    """`log(sum(exp(x)))` over `axis`, without overflow."""
    result = widened(x).logsumexp(reduced_axes(axis, x.ndim) or [0], keepdim)
    return result if _is_integral(x) else result.to(x.dtype)


@op(
    ir_name="p_norm",
    legacy=("pnorm", "frobenius_norm"),
    precision=Precision.TOTAL,
    sizes=reduced_shape,
)
def norm(
    x: torch.Tensor, p: float | str | None = None, axis: Axes = None, keepdim: bool = False
) -> torch.Tensor:
    """The vector `p`-norm over one axis or all, or the matrix norm over two.

    `p` defaults to 2, which over two axes is the spectral norm. `'fro'` is the root of the sum of
    squares over any axes.
    """
    axes, order = reduced_axes(axis, x.ndim), 2 if p is None else p
    if isinstance(order, str) and order not in ("fro", "nuc"):
        raise ValueError(f"p must be a number, 'fro' or 'nuc', got {p!r}")
    if order == "fro":
        result = torch.linalg.vector_norm(widened(x), 2, axes, keepdim)
    elif order == "nuc" or (axis is not None and len(axes) == 2):
        result = torch.linalg.matrix_norm(widened(x), order, axes, keepdim)
    else:
        result = torch.linalg.vector_norm(widened(x), order, axes, keepdim)
    return result if x.is_complex() else result.to(x.dtype)


@op(precision=Precision.TOTAL, inplace=True, sizes=running)
def cumsum(x: torch.Tensor, axis: Axis = None, dtype: DTypeLike | None = None) -> torch.Tensor:
    """The running sum along `axis`, or along the flattened tensor."""
    total = _total_type(x, dtype)
    return torch.cumsum(*flat_or_along(_summed(x, total), axis)).to(total)


@op(precision=Precision.TOTAL, inplace=True, sizes=lambda x, dim: running(x, dim))
def cumprod(x: torch.Tensor, dim: Axis = None, dtype: DTypeLike | None = None) -> torch.Tensor:
    """The running product along `dim`, or along the flattened tensor."""
    x = _converted(x, dtype)
    return torch.cumprod(*flat_or_along(widened(x), dim)).to(x.dtype)


@op(sizes=running)
def logcumsumexp(
    x: torch.Tensor, axis: Axis = None, dtype: DTypeLike | None = None
) -> torch.Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    x = as_floating(_converted(x, dtype))
    return torch.logcumsumexp(*flat_or_along(widened(x), axis)).to(x.dtype)


def with_a_nan(x: torch.Tensor, axis: int) -> torch.Tensor:
    """`x` with NaN as the one element of an axis that has none, whose median is then NaN."""
    return as_floating(x).mean(axis, keepdim=True)


@op(sizes=reduced_shape)
def median(
    x: torch.Tensor, axis: Axis = None, keepdim: bool = False, mode: str = "avg"
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """The middle value. Of two, `'avg'` takes the mean and `'min'` the lower.

    `'min'` with an axis also returns the indices.
    """
    if mode not in ("avg", "min"):
        raise ValueError(f"mode must be 'avg' or 'min', got {mode!r}")
    if x.numel() == 0 and axis is None:
        x = with_a_nan(x.flatten(), 0).reshape([1] * x.ndim)
    elif x.numel() == 0 and x.shape[axis_index(axis, x.ndim)] == 0:
        x = with_a_nan(x, axis_index(axis, x.ndim))

    def lower(values: torch.Tensor) -> torch.Tensor:
        if axis is None:
            return values.median().reshape([1] * x.ndim if keepdim else [])
        return values.median(axis_index(axis, x.ndim), keepdim).values

    if mode == "min":
        if axis is None:
            return lower(x)
        values, indices = x.median(axis_index(axis, x.ndim), keepdim)
        return values, indices
    x = x.float() if _is_integral(x) else x
    return (lower(widened(x)) / 2 - lower(-widened(x)) / 2).to(x.dtype)
