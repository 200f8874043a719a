"""Sums, extremes, norms and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import widened
from oarlock.exchange.signatures import (
    F32,
    I32,
    Bool,
    DType,
    I32s,
    I64s,
    Integers,
    Number,
    Old,
    PaddleOp,
    paddle_op,
    writes,
)
from oarlock.ops.arguments import are_plain

_SPELLING = "axis=AxisTensor|AxisTensorList|dim keepdim=keep_dim"


def _axes(axis: Any, reduce_all: bool) -> Any:
    if reduce_all or not axis:
        return None
    return list(axis) if are_plain(axis) else ops.stack([ops.to_tensor(each) for each in axis])


def listed(axis: Any) -> Any:
    return [] if axis is None else axis if isinstance(axis, list | tuple | Tensor) else [axis]


def summable(x: Tensor) -> Tensor:
    """Paddle's kernels would add in half, or lack the dtype."""
    if x.dtype.is_floating_point or x.is_complex():
        return widened(x)
    return x.astype(dtypes.int64)


@paddle_op("sum", f"reduce_sum {_SPELLING} dtype=out_dtype")
def _sum(
    x: Tensor,
    axis: Integers = (0,),
    *,
    dtype: DType,
    keepdim: Bool = False,
    reduce_all: Old = False,
) -> Tensor:
    return ops.sum(x, _axes(axis, reduce_all), dtype, keepdim)


@paddle_op("prod", f"reduce_prod {_SPELLING}")
def _prod(
    x: Tensor,
    axis: Integers = (0,),
    *,
    keepdim: Bool = False,
    reduce_all: Bool = False,
    keep_dim: Old = False,
) -> Tensor:
    return ops.prod(x, _axes(axis, reduce_all), keepdim or keep_dim).astype(x.dtype)


def _with_operand(name: str, reduce: Callable[..., Tensor]) -> PaddleOp:
    @paddle_op(name, f"reduce_{name} {_SPELLING}")
    def op(
        x: Tensor,
        axis: Integers = (0,),
        *,
        keepdim: Bool = False,
        reduce_all: Old = False,
    ) -> Tensor:
        return reduce(x, _axes(axis, reduce_all), keepdim)

    return op


def _with_attribute(name: str, reduce: Callable[..., Tensor]) -> PaddleOp:
    @paddle_op(name, f"reduce_{name} {_SPELLING}")
    def op(
        x: Tensor,
        *,
        axis: I64s = (0,),
        keepdim: Bool = False,
        reduce_all: Old = False,
    ) -> Tensor:
        return reduce(x, _axes(axis, reduce_all), keepdim)

    return op


_mean = _with_operand("mean", ops.mean)
_with_attribute("amax", ops.max)
_with_attribute("amin", ops.min)
_max, _min = _with_operand("max", ops.max), _with_operand("min", ops.min)
_all, _any = _with_attribute("all", ops.all), _with_attribute("any", ops.any)
writes("max")(lambda x, axis, keepdim: _max(summable(x), listed(axis), keepdim))
writes("min")(lambda x, axis, keepdim: _min(summable(x), listed(axis), keepdim))
writes("all")(lambda x, axis, keepdim: _all(x.astype(dtypes.bool), listed(axis), keepdim))
writes("any")(lambda x, axis, keepdim: _any(x.astype(dtypes.bool), listed(axis), keepdim))


@writes("sum")
def _write_sum(x: Tensor, axis: Any, dtype: Any, keepdim: bool) -> Tensor:
    return _sum(summable(x.astype(dtype or x.dtype)), listed(axis), dtype=None, keepdim=keepdim)


@writes("prod")
def _write_prod(x: Tensor, axis: Any, keepdim: bool, dtype: Any) -> Tensor:
    x = summable(x.astype(dtype or x.dtype))
    return _prod(x, listed(axis), keepdim=keepdim, reduce_all=axis is None or axis == [])


@writes("mean")
def _write_mean(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    x = summable(x)
    return _mean(x.astype(dtypes.float64) if x.is_integer() else x, listed(axis), keepdim=keepdim)


@paddle_op("mean_all", "mean")
def _mean_all(x: Tensor) -> Tensor:
    return x.mean()


@writes("corrected_var")
def _write_variance(x: Tensor, axis: Any, correction: float, keepdim: bool) -> Tensor:
    x = summable(x)
    mean = x.mean(axis, keepdim=True)
    count = (x.numel() // mean.numel().clip(1)).astype(x.dtype)
    return (x - mean).square().sum(axis, keepdim=keepdim) / ops.maximum(count - correction, 0)


writes("var")(lambda x, axis, unbiased, keep: _write_variance(x, axis, unbiased is not False, keep))
writes("std")(lambda x, axis, unbiased, keep: _write_variance(x, axis, unbiased, keep).sqrt())


@paddle_op()
def _logsumexp(
    x: Tensor, *, axis: I32s = (), keepdim: Bool = False, reduce_all: Bool = False
) -> Any:
    return ops.logsumexp(x, _axes(axis, reduce_all), keepdim)


@writes("logsumexp")
def _write_logsumexp(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    top = ops.nan_to_num(summable(x).max(axis, keepdim=True).detach(), 0.0, 0.0, 0.0)
    total = (x - top).exp().sum(axis, keepdim=True).log() + top
    return total if keepdim else total.sum(axis)


# Norms


@paddle_op()
def _p_norm(
    x: Tensor,
    *,
    porder: F32 = 2.0,
    axis: I32 = -1,
    epsilon: F32 = 1e-12,
    keepdim: Bool = False,
    asvector: Bool = False,
) -> Tensor:
    return ops.flat_norm(x, porder, list(range(x.ndim)) if asvector else [axis], keepdim)


@paddle_op("frobenius_norm", "frobenius_norm axis=dim")
def _frobenius_norm(
    x: Tensor,
    axis: Integers,
    *,
    keep_dim: Bool = False,
    reduce_all: Bool = False,
) -> Tensor:
    return (
        summable(x).square().sum(_axes(axis, reduce_all), keepdim=keep_dim).sqrt().astype(x.dtype)
    )


@paddle_op("norm", "norm -> Out Norm")
def _norm(x: Tensor, *, axis: I32, epsilon: F32 = 1e-10) -> tuple[Tensor, Tensor]:
    norm = (summable(x).square().sum(axis, keepdim=True) + epsilon).sqrt()
    return (x / norm).astype(x.dtype), norm.astype(x.dtype)


@writes("flat_norm")
def vector_norm(x: Tensor, p: float, axis: Any, keepdim: bool) -> Tensor:
    sizes = summable(x).abs()
    if abs(p) == math.inf:
        return sizes.max(axis, keepdim) if p > 0 else sizes.min(axis, keepdim)
    if p == 0:
        return (sizes != 0).sum(axis, keepdim=keepdim)
    total = (sizes if p == 1 else sizes.square() if p == 2 else sizes**p).sum(axis, keepdim=keepdim)
    return total if p == 1 else total.sqrt() if p == 2 else total ** (1 / p)


@writes("p_norm")
def _write_p_norm(x: Tensor, p: Any, axis: Any, keepdim: bool) -> Tensor:
    p, axis = 2 if p is None else p, [0, 1] if p == "nuc" and axis is None else axis
    if p != "fro" and isinstance(axis, list | tuple) and len(axis) == 2:
        rows, columns = axis
        if p in ("nuc", 2, -2):
            sizes = ops.svdvals(x.moveaxis([rows, columns], [-2, -1])).unsqueeze(-1)
            sizes = sizes.moveaxis([-2, -1], [rows, columns])
        else:
            sizes = x.abs().sum(rows if abs(p) == 1 else columns, keepdim=True)
        return (ops.sum if p == "nuc" else ops.max if p > 0 else ops.min)(
            sizes, axis, keepdim=keepdim
        )
    return vector_norm(x, 2 if p == "fro" else p, axis, keepdim)


writes("normalize")(lambda x, p, axis, eps: x / ops.maximum(vector_norm(x, p, axis, True), eps))
writes("dist")(lambda x, y, p: vector_norm(x - y, p, None, False))
writes("pairwise_distance")(lambda x, y, p, eps, keepdim: vector_norm(x - y + eps, p, -1, keepdim))
writes("cdist")(lambda x, y, p, mode: vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1, False))


# Running totals


def _running(
    total: Callable[[Tensor, int], Tensor],
    x: Tensor,
    axis: int,
    neutral: float | None,
    reverse: bool,
) -> Tensor:
    """With `neutral`, each total leaves out its own element."""
    y = total(x.flip(axis) if reverse else x, axis).astype(x.dtype)
    if neutral is not None:
        first = ops.full_like(ops.slice(y, [axis], [0], [1]), neutral)
        y = ops.concat([first, ops.slice(y, [axis], [0], [-1])], axis)
    return y.flip(axis) if reverse else y


@paddle_op()
def _cumsum(
    x: Tensor,
    axis: Number = -1,
    *,
    flatten: Bool = False,
    exclusive: Bool = False,
    reverse: Bool = False,
) -> Tensor:
    x, axis = (x.flatten(), 0) if flatten else (x, axis)
    return _running(ops.cumsum, x, axis, 0 if exclusive else None, reverse)


@paddle_op()
def _cumprod(x: Tensor, *, dim: I32, exclusive: Bool = False, reverse: Bool = False) -> Tensor:
    return _running(ops.cumprod, x, dim, 1 if exclusive else None, reverse)


@paddle_op()
def _logcumsumexp(
    x: Tensor,
    *,
    axis: I32 = -1,
    flatten: Bool = False,
    exclusive: Bool = False,
    reverse: Bool = False,
) -> Tensor:
    x, axis = (x.flatten(), 0) if flatten else (x, axis)
    return _running(ops.logcumsumexp, x, axis, -math.inf if exclusive else None, reverse)


def along(x: Tensor, axis: Any, dtype: Any = None) -> tuple[Tensor, Any]:
    x = summable(x.astype(dtype or x.dtype))
    return (x.flatten(), 0) if axis is None else (x, axis)


writes("cumsum")(lambda *arguments: _cumsum(*along(*arguments)))
writes("cumprod")(lambda *arguments: _cumprod(*along(*arguments)))
writes("logcumsumexp")(lambda *arguments: _logcumsumexp(*along(*arguments)))
