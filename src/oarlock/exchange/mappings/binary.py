"""Arithmetic, comparison and choice, element by element. Paddle's operands have one dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.access import unwrap
from oarlock.core.dispatch import dispatch
from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.exchange.signatures import (
    F32,
    Bool,
    Declared,
    Number,
    Old,
    PaddleOp,
    Tensors,
    both_ways,
    paddle_op,
    writes,
)
from oarlock.ir.operation import mapped

_LARGEST_HALF = 65504


def as_tensor(value: Any, dtype: dtypes.dtype) -> Tensor:
    return value.astype(dtype) if isinstance(value, Tensor) else ops.full([], value, dtype)


def wide_dtype(x: Tensor) -> dtypes.dtype:
    """The dtype that we would compute in."""
    return dtypes.FROM_TORCH[dtypes.wide_type(x.dtype.torch_type)]


def widened(x: Tensor) -> Tensor:
    return x.astype(wide_dtype(x))


def in_wide(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For a rule of several steps, which in a half type would each round, and could overflow."""
    return lambda *arguments: rule(*mapped(list(arguments), Tensor, widened))


def promoted(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors of a dtype that holds them, and in which we would compute."""
    common = dtypes.FROM_TORCH[
        torch.result_type(*(unwrap(n) if isinstance(n, Tensor) else n for n in (x, y)))
    ]
    for each in (x, y):
        if isinstance(each, Tensor) and each.dtype is common:
            continue
        if common.torch_type in dtypes.HALF_TYPES:
            common = dtypes.float32
        elif not (common.is_floating_point or common.torch_type.is_complex or _is_small(each)):
            common = dtypes.int64
    return as_tensor(x, common), as_tensor(y, common)


def _is_small(value: Any) -> bool:
    """Whether it is a number that every integer dtype holds."""
    return not isinstance(value, Tensor) and value in range(128)


def _aligned(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Older files say at which axis of the larger operand the smaller one begins."""
    if axis < -1:
        raise ValueError(f"the axis of a broadcast must be -1 or more, got {axis}")
    if (missing := abs(x.ndim - y.ndim) - axis) > 0 and axis != -1:
        index = (..., *[None] * missing)
        x, y = (x, y[index]) if y.ndim < x.ndim else (x[index], y)
    return (x, y) if x.dtype is y.dtype else promoted(x, y)


def _as_scaling(ours: str, x: Any, y: Any) -> tuple[Tensor, float, float] | None:
    """A number stays an attribute where it can, so that it has no dtype for `auto_cast` to
    follow."""
    tensor, number = (x, y) if isinstance(x, Tensor) else (y, x)
    if type(number) not in (int, float) or not abs(number) < _LARGEST_HALF:
        return None
    if not tensor.dtype.is_floating_point or tensor.dtype is dtypes.float64:
        return None
    sign = 1.0 if tensor is x else -1.0
    forms = {
        "add": (1.0, number * 1.0),
        "subtract": (sign, -sign * number),
        "multiply": (number * 1.0, 0.0),
    }
    return (tensor, *forms[ours]) if ours in forms else None


def _declare(name: str, legacy: str, ours: str, takes_bools: bool = False) -> PaddleOp:
    @paddle_op(name, legacy)
    def op(x: Tensor, y: Tensor, *, axis: Old = -1) -> Tensor:
        return dispatch(OPS[ours], _aligned(x, y, axis))

    @writes(ours)
    def write(x: Any, y: Any) -> Tensor:
        if (scaling := _as_scaling(ours, x, y)) is not None:
            return ops.scale(*scaling)
        x, y = promoted(x, y)
        if x.dtype is dtypes.bool and not takes_bools:
            x, y = x.astype(dtypes.int32), y.astype(dtypes.int32)
        return op(x, y)

    return op


for _name, _short in {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "remainder": "mod",
}.items():
    _declare(_name, f"elementwise_{_short}", _name)
_declare("floor_divide", "elementwise_floordiv", "floor_divide")
_declare("maximum", "elementwise_max", "maximum")
_declare("minimum", "elementwise_min", "minimum")
_declare("elementwise_pow", "elementwise_pow", "pow")
_declare("atan2", "atan2 x=X1 y=X2", "atan2")
for _name in ("fmax", "fmin", "heaviside", "copysign", "nextafter"):
    _declare(_name, f"elementwise_{_name}", _name)
for _name in ("less_than", "less_equal", "greater_than", "greater_equal"):
    _declare(_name, _name, _name)
for _name in ("equal", "not_equal", "bitwise_and", "bitwise_or", "bitwise_xor"):
    _declare(_name, _name, _name, takes_bools=True)
for _name in ("logical_and", "logical_or", "logical_xor"):
    _declare(_name, _name, _name, takes_bools=True)


def _declare_shift(name: str) -> None:
    op = both_ways(name, x=Tensor, y=Tensor, is_arithmetic=Bool)
    writes(name)(lambda x, y, is_arithmetic: op(x, as_tensor(y, x.dtype), is_arithmetic))


_declare_shift("bitwise_left_shift")
_declare_shift("bitwise_right_shift")
both_ways("equal_all", x=Tensor, y=Tensor)
both_ways("complex", real=Tensor, imag=Tensor)
both_ways("add_n", "sum inputs=X", inputs=Tensors)


@paddle_op("divide", "elementwise_div")
def _divide(x: Tensor, y: Tensor, *, axis: Old = -1, declared: Declared = None) -> Tensor:
    x, y = _aligned(x, y, axis)
    # It used to keep integers, and now gives float32.
    is_whole = x.is_integer() and not (
        declared and declared.dtype and declared.dtype.is_floating_point
    )
    return ops.trunc_divide(x, y) if is_whole else x / y


writes("divide")(lambda x, y: _divide(*promoted(_inexact(x), y)))
writes("add_n")(in_wide(lambda xs: xs if isinstance(xs, Tensor) else functools.reduce(ops.add, xs)))
writes("ldexp")(in_wide(lambda x, y: x * 2.0**y))
writes("lerp")(in_wide(lambda x, y, weight: x + weight * (y - x)))
writes("outer")(lambda x, y: x.reshape([-1, 1]) * y.reshape([1, -1]))


def _inexact(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x * 1.0
    return x.astype(dtypes.float32) if x.dtype is dtypes.bool else x


# Enough for float32 up to a shape parameter of about 10,000.
_GAMMA_TERMS = 256

both_ways("trunc_divide", x=Tensor, y=Tensor)
both_ways("dist", x=Tensor, y=Tensor, p=F32)
_gammaincc = both_ways("gammaincc", x=Tensor, y=Tensor)
writes("isin")(
    lambda x, among, unique, invert: (x.unsqueeze(-1) == among.flatten()).any(-1) ^ invert
)


@writes("gammainc")
def _write_gammainc(x: Tensor, y: Tensor) -> Tensor:
    """Paddle has only the complement, in which a tiny result is lost. There a series is summed."""
    shape, limit = (each.astype(dtypes.float64) for each in (x, y))
    rest = 1 - _gammaincc(shape, limit)
    powers = shape.unsqueeze(-1) + ops.arange(_GAMMA_TERMS, dtype=dtypes.float64)
    logs = powers * limit.clip(min=1e-300).log().unsqueeze(-1) - (powers + 1).lgamma()
    series = (logs - limit.unsqueeze(-1)).exp().sum(-1)
    return ops.where(ops.logical_and(rest < 1e-8, limit > 0), series, rest).astype(x.dtype)


@writes("trunc_divide")
def _write_trunc_divide(x: Any, y: Any) -> Tensor:
    x, y = promoted(x, y)
    return x.abs() // y.abs() * x.sign() * y.sign() if x.is_integer() else (x / y).trunc()


@writes("hypot")
@in_wide
def _write_hypot(x: Tensor, y: Tensor) -> Tensor:
    """In units of the longer side, so that no square leaves the range."""
    longer = ops.maximum(x.abs(), y.abs()).detach()
    limits = ops.finfo(longer.dtype)
    unit = longer.clip(limits.tiny, limits.max)
    return ((x / unit).square() + (y / unit).square()).sqrt() * unit


@writes("logaddexp")
@in_wide
def _write_logaddexp(x: Tensor, y: Tensor) -> Tensor:
    larger = ops.maximum(x, y)
    return ops.where(larger.abs() == math.inf, larger, larger + (-(x - y).abs()).exp().log1p())


@paddle_op()
def _lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return ops.lerp(x, y, weight)


@paddle_op("isclose", "isclose x=Input y=Other")
def _isclose(
    x: Tensor, y: Tensor, rtol: Number, atol: Number, *, equal_nan: Bool = False
) -> Tensor:
    return ops.isclose(x, y, float(rtol), float(atol), equal_nan)


@paddle_op("allclose", "allclose x=Input y=Other")
def _allclose(x: Tensor, y: Tensor, rtol: Number, atol: Number, *, equal_nan: Bool = False) -> Any:
    return _isclose.read(x, y, rtol, atol, equal_nan=equal_nan).all()


@writes("isclose")
def _write_isclose(x: Tensor, y: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    is_near = (x == y) | (y.isfinite() & ((x - y).abs() <= atol + rtol * y.abs()))
    return is_near | (x.isnan() & y.isnan()) if equal_nan else is_near


@paddle_op()
def _where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(condition, x, y)


@writes("where")
def _write_where(condition: Tensor, x: Any, y: Any) -> Tensor:
    x, y = promoted(x if isinstance(x, Tensor) or isinstance(y, Tensor) else ops.to_tensor(x), y)
    if x.dtype is dtypes.bool:
        return (condition & x) | (~condition & y)
    return _where(*ops.broadcast_tensors([condition.astype(dtypes.bool), x, y]))


@paddle_op()
def _masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return ops.where(mask, value.astype(x.dtype), x)


writes("masked_fill")(
    lambda x, mask, value: ops.where(mask.astype(dtypes.bool), as_tensor(value, x.dtype), x)
)
