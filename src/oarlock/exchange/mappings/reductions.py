"""Sums, extremes, norms, running totals and sorting."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import widened
from oarlock.exchange.signatures import (
    F32,
    I32,
    I64,
    Bool,
    DType,
    I32s,
    I64s,
    Integers,
    Number,
    Old,
    PaddleOp,
    Unused,
    both_ways,
    paddle_op,
    writes,
)
from oarlock.ops.arguments import are_plain

_SPELLING = "axis=AxisTensor|AxisTensorList|dim keepdim=keep_dim"


def _axes(axis: Any, reduce_all: bool) -> Any:
    if reduce_all or not axis:
        return None
    return list(axis) if are_plain(axis) else ops.stack([ops.to_tensor(each) for each in axis])


def _listed(axis: Any) -> Any:
    return [] if axis is None else axis if isinstance(axis, list | tuple | Tensor) else [axis]


def _summable(x: Tensor) -> Tensor:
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
writes("max")(lambda x, axis, keepdim: _max(_summable(x), _listed(axis), keepdim))
writes("min")(lambda x, axis, keepdim: _min(_summable(x), _listed(axis), keepdim))
writes("all")(lambda x, axis, keepdim: _all(x.astype(dtypes.bool), _listed(axis), keepdim))
writes("any")(lambda x, axis, keepdim: _any(x.astype(dtypes.bool), _listed(axis), keepdim))


@writes("sum")
def _write_sum(x: Tensor, axis: Any, dtype: Any, keepdim: bool) -> Tensor:
    return _sum(_summable(x.astype(dtype or x.dtype)), _listed(axis), dtype=None, keepdim=keepdim)


@writes("prod")
def _write_prod(x: Tensor, axis: Any, keepdim: bool, dtype: Any) -> Tensor:
    x = _summable(x.astype(dtype or x.dtype))
    return _prod(x, _listed(axis), keepdim=keepdim, reduce_all=axis is None or axis == [])


@writes("mean")
def _write_mean(x: Tensor, axis: Any, keepdim: bool) -> Tensor:
    x = _summable(x)
    return _mean(x.astype(dtypes.float64) if x.is_integer() else x, _listed(axis), keepdim=keepdim)


@paddle_op("mean_all", "mean")
def _mean_all(x: Tensor) -> Tensor:
    return x.mean()


@writes("corrected_var")
def _write_variance(x: Tensor, axis: Any, correction: float, keepdim: bool) -> Tensor:
    x = _summable(x)
    mean = x.mean(axis, keepdim=True)
    count = (x.numel() // mean.numel()).astype(x.dtype)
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
    top = ops.nan_to_num(_summable(x).max(axis, keepdim=True).detach(), 0.0, 0.0, 0.0)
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
        _summable(x).square().sum(_axes(axis, reduce_all), keepdim=keep_dim).sqrt().astype(x.dtype)
    )


@paddle_op("norm", "norm -> Out Norm")
def _norm(x: Tensor, *, axis: I32, epsilon: F32 = 1e-10) -> tuple[Tensor, Tensor]:
    norm = (_summable(x).square().sum(axis, keepdim=True) + epsilon).sqrt()
    return (x / norm).astype(x.dtype), norm.astype(x.dtype)


@writes("flat_norm")
def vector_norm(x: Tensor, p: float, axis: Any, keepdim: bool) -> Tensor:
    sizes = _summable(x).abs()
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


def _along(x: Tensor, axis: Any, dtype: Any = None) -> tuple[Tensor, Any]:
    x = _summable(x.astype(dtype or x.dtype))
    return (x.flatten(), 0) if axis is None else (x, axis)


writes("cumsum")(lambda *arguments: _cumsum(*_along(*arguments)))
writes("cumprod")(lambda *arguments: _cumprod(*_along(*arguments)))
writes("logcumsumexp")(lambda *arguments: _logcumsumexp(*_along(*arguments)))


# Positions and sorting


def _declare_position(name: str) -> None:
    @paddle_op(f"arg{name}", f"arg_{name}")
    def op(
        x: Tensor, axis: Number, *, keepdims: Bool = False, flatten: Bool = False, dtype: DType
    ) -> Any:
        return getattr(ops, f"arg{name}")(x, None if flatten else axis, keepdims, dtype or "int64")

    @writes(f"arg{name}")
    def write(x: Tensor, axis: Any, keepdim: bool, dtype: Any) -> Tensor:
        keeps = keepdim and axis is not None
        found = op(*_along(x, axis), keepdims=keeps, dtype=dtypes.as_dtype(dtype))
        return found.reshape([1] * x.ndim) if keepdim and axis is None else found

    running = both_ways(f"cum{name}", f"cum{name} -> Out Indices", axis=I32, dtype=DType)
    writes(f"cum{name}")(lambda x, axis, dtype: running(*_along(x, axis), dtypes.as_dtype(dtype)))


_declare_position("max")
_declare_position("min")


@paddle_op("argsort", "argsort -> Out Indices")
def _argsort(x: Tensor, *, axis: I32 = -1, descending: Bool = False, stable: Bool = False) -> Any:
    order = ops.argsort(x, axis, descending, stable)
    return ops.take_along_axis(x, order, axis) if x.ndim else x, order


writes("sort")(lambda x, *options: _argsort(_summable(x), *options)[0])
writes("argsort")(lambda x, *options: _argsort(_summable(x), *options)[1])


@paddle_op("topk", "top_k_v2 -> Out Indices", "top_k -> Out Indices")
def _topk(
    x: Tensor, k: Number = 1, *, axis: I32 = -1, largest: Bool = True, sorted: Bool = True
) -> Any:
    return tuple(ops.topk(x, k, axis, largest, sorted))


writes("topk")(
    lambda x, k, axis, *rest: _topk(_summable(x), k, -1 if axis is None else axis, *rest)
)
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
    found = _unique(x, index, inverse, counts, _listed(axis), dtypes.as_dtype(rest[0]), True)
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
    found = _unique_consecutive(x, inverse, counts, _listed(axis), dtypes.as_dtype(dtype))
    return [*itertools.compress(found, (True, inverse, counts))]


def _with_gaps(found: Any, wanted: Sequence[bool], dtype: dtypes.dtype) -> Any:
    """Paddle's op has a result even for what was not asked for."""
    first, *rest = found if any(wanted) else [found]
    return first, *(rest.pop(0) if each else Unused(dtype) for each in wanted)
