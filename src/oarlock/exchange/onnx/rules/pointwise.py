"""Arithmetic, comparisons and activations, element by element."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.onnx.builder import Builder, Wire, rewrites, translates
from oarlock.exchange.signatures import Unwritable

_SAME_NAME = """
    abs sqrt reciprocal exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf
    sign sigmoid softsign floor ceil
"""
_UNARY = {name: name.title() for name in _SAME_NAME.split()} | {"hardswish": "HardSwish"}
_BINARY = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "elementwise_pow": "Pow",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
}
for _name, _op in _UNARY.items():
    translates(_name)(lambda g, x, op=_op, **_: getattr(g, op)(x))
for _name, _op in _BINARY.items():
    translates(_name)(lambda g, x, y, op=_op, **_: getattr(g, op)(x, y))


def _declare_logic(op: str) -> None:
    def logical(g: Builder, axis: Any = None, **operands: Wire) -> Wire:
        return getattr(g, op)(*(g.cast(each, dtypes.bool) for each in operands.values()))

    def bitwise(g: Builder, axis: Any = None, **operands: Wire) -> Wire:
        prefix = "" if operands["x"].dtype is dtypes.bool else "Bitwise"
        return getattr(g, prefix + op)(*operands.values())

    translates(f"logical_{op.lower()}")(logical)
    translates(f"bitwise_{op.lower()}")(bitwise)


for _op in ("And", "Or", "Xor", "Not"):
    _declare_logic(_op)

translates("not_equal")(lambda g, x, y, **_: g.Not(g.Equal(x, y)))
translates("where")(lambda g, condition, x, y: g.Where(condition, x, y))
translates("isnan")(lambda g, x: g.Not(g.Equal(x, x)))
rewrites("isinf")(lambda x: x.abs() == math.inf if x.dtype.is_floating_point else x != x)
rewrites("isfinite")(lambda x: x.abs() < math.inf if x.dtype.is_floating_point else x == x)
rewrites("conj", "real")(lambda x: x)
rewrites("fmax")(lambda x, y, **_: ops.where(x.isnan() | (y > x), y, x))
rewrites("fmin")(lambda x, y, **_: ops.where(x.isnan() | (y < x), y, x))
rewrites("heaviside")(lambda x, y, **_: ops.where(x == 0, y, (x > 0).astype(x.dtype)))
rewrites("copysign")(lambda x, y, **_: ops.where(_has_sign(y), -x.abs(), x.abs()))
rewrites("angle")(lambda x: ops.where(x < 0, math.pi, x * 0))
rewrites("trunc")(lambda x: ops.where(x < 0, x.ceil(), x.floor()))
rewrites("log2")(lambda x: x.log() / math.log(2))
rewrites("log10")(lambda x: x.log() / math.log(10))
rewrites("expm1")(lambda x: (x / 2).tanh() * (x.exp() + 1))
translates("square")(lambda g, x: g.Mul(x, x))
translates("rsqrt")(lambda g, x: g.Reciprocal(g.Sqrt(x)))


def _has_sign(x: Tensor) -> Tensor:
    """Unlike `x < 0`, it holds for minus zero."""
    return (x < 0) | (1 / x < 0)


@rewrites("log1p")
def _log1p(x: Tensor) -> Tensor:
    """The quotient makes up for the rounding of the sum."""
    total = x + 1
    return ops.where((total == 1) | (total == math.inf), x, total.log() * (x / (total - 1)))


@rewrites("atan2")
def _atan2(x: Tensor, y: Tensor, **_: Any) -> Tensor:
    rise, run = x.abs(), y.abs()
    angle = ops.where(rise == run, (rise > 0).astype(x.dtype), rise / run).atan()
    return ops.copysign(ops.where(_has_sign(y), math.pi - angle, angle), x)


@rewrites("equal_all")
def _equal_all(x: Tensor, y: Tensor) -> Tensor:
    if x.ndim != y.ndim:
        return ops.full([], False, dtypes.bool)
    count = ops.minimum(x.numel(), y.numel())
    are_equal = x.flatten()[:count] == y.flatten()[:count]
    return (ops.shape(x) == ops.shape(y)).all() & are_equal.all()


@translates("remainder")
def _remainder(g: Builder, x: Wire, y: Wire, **_: Any) -> Wire:
    if not x.dtype.is_floating_point:
        return g.Mod(x, y)
    left = g.Mod(x, y, fmod=1)
    return g.Where(g.Less(g.Mul(left, g.Sign(y)), 0), g.Add(left, y), left)


@translates("floor_divide")
def _floor_divide(g: Builder, x: Wire, y: Wire, **_: Any) -> Wire:
    quotient = g.Div(g.Sub(x, _remainder(g, x, y)), y)
    if not x.dtype.is_floating_point:
        return quotient
    return g.Where(g.Equal(y, 0), g.Div(x, y), g.Round(quotient))


def _power_of_two(x: Tensor, y: Tensor) -> Tensor:
    powers = ops.to_tensor([1 << n for n in range(63)] + [-(1 << 63), 0])
    return powers[ops.where((y < 0) | (y >= 8 * x.dtype.itemsize), 64, y.astype(dtypes.int64))]


rewrites("bitwise_left_shift")(lambda x, y, **_: x.astype(dtypes.int64) * _power_of_two(x, y))


@rewrites("bitwise_right_shift")
def _right_shift(x: Tensor, y: Tensor, is_arithmetic: bool) -> Tensor:
    wide, power = x.astype(dtypes.int64), _power_of_two(x, y)
    if not is_arithmetic:
        if x.dtype is dtypes.int64:
            raise Unwritable("it shifts zeros into an int64")
        wide = wide % (1 << 8 * x.dtype.itemsize)
    return ops.where(power > 0, wide // ops.maximum(power, 1), -(wide < 0).astype(dtypes.int64))


@translates("round")
def _round(g: Builder, x: Wire, decimals: int) -> Wire:
    if decimals == 0:
        return g.Round(x)
    x = g.cast(x, dtypes.float32 if x.dtype in (dtypes.float16, dtypes.float32) else dtypes.float64)
    forth, back = (g.Mul, g.Div) if decimals > 0 else (g.Div, g.Mul)
    return back(g.Round(forth(x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


@rewrites("scale")
def _widened_scale(x: Tensor, scale: Any, bias: float, bias_after_scale: bool) -> Any:
    """Half precision would round the factor."""
    if x.dtype is not dtypes.float16:
        return {}
    return ops.scale(x.astype(dtypes.float32), scale, bias, bias_after_scale).astype(x.dtype)


@translates("scale")
def _scale(g: Builder, x: Wire, scale: Any, bias: float, bias_after_scale: bool) -> Wire:
    x = g.Add(x, bias) if bias and not bias_after_scale else x
    x = x if scale == 1 else g.Mul(x, g.scalar(scale, x.dtype))
    return g.Add(x, bias) if bias and bias_after_scale else x


# Activations

translates("relu")(lambda g, x: g.Relu(x) if x.dtype.is_floating_point else g.Max(x, 0))
translates("relu6")(lambda g, x, **_: g.Clip(x, 0, 6))
translates("clip")(lambda g, x, min, max: g.Clip(x, g.scalar(min, x.dtype), g.scalar(max, x.dtype)))
translates("hardtanh")(lambda g, x, t_min, t_max: g.Clip(x, t_min, t_max))
translates("silu")(lambda g, x: g.Mul(x, g.Sigmoid(x)))
translates("leaky_relu")(lambda g, x, negative_slope: g.LeakyRelu(x, alpha=float(negative_slope)))
translates("elu")(lambda g, x, alpha: g.Elu(x, alpha=float(alpha)))
translates("selu")(lambda g, x, scale, alpha: g.Selu(x, gamma=float(scale), alpha=float(alpha)))
translates("hardsigmoid")(
    lambda g, x, slope, offset: g.HardSigmoid(x, alpha=float(slope), beta=float(offset))
)
translates("softmax")(lambda g, x, axis, **_: g.Softmax(x, axis=axis))
translates("log_softmax")(lambda g, x, axis: g.LogSoftmax(x, axis=axis))
rewrites("celu")(lambda x, alpha: ops.where(x > 0, x, alpha * (x / alpha).expm1()))
rewrites("logsigmoid")(lambda x: ops.minimum(x, 0) - (-x.abs()).exp().log1p())
rewrites("tanh_shrink")(lambda x: x - x.tanh())
rewrites("hardshrink")(lambda x, threshold: ops.where(x.abs() <= threshold, 0, x))
rewrites("softshrink")(lambda x, threshold: x - x.clip(-threshold, threshold))
rewrites("thresholded_relu")(lambda x, threshold, value: ops.where(x <= threshold, value, x))
rewrites("stanh")(lambda x, scale_a, scale_b: (x * scale_a).tanh() * scale_b)
rewrites("logit")(lambda x, eps: ops.logit(x.clip(eps, 1 - eps)))
rewrites("mish")(lambda x, lambda_: x * ops.softplus(x, 1, lambda_).tanh())
rewrites("maxout")(lambda x, groups, axis: x.unflatten(axis, [-1, groups]).max(axis % x.ndim + 1))


@translates("softplus")
def _softplus(g: Builder, x: Wire, beta: float, threshold: float) -> Wire:
    scaled = g.Mul(x, beta)
    return g.Where(g.Greater(scaled, threshold), x, g.Div(g.Softplus(scaled), beta))


@translates("gelu")
def _gelu(g: Builder, x: Wire, approximate: bool) -> Wire:
    if g.opset >= 20:
        return g.Gelu(x, approximate="tanh" if approximate else "none")
    if approximate:
        cubic = g.Add(x, g.Mul(g.Pow(x, 3), 0.044715))
        curve = g.Tanh(g.Mul(cubic, math.sqrt(2 / math.pi)))
    else:
        curve = g.Erf(g.Div(x, math.sqrt(2)))
    return g.Mul(g.Mul(x, g.Add(curve, 1)), 0.5)


@translates("prelu")
def _prelu(g: Builder, x: Wire, alpha: Wire, data_format: str, mode: str) -> Wire:
    after = len(x.shape) - 2 if data_format == "NCHW" else 0
    return g.PRelu(x, g.Reshape(alpha, [] if mode == "all" else [-1] + [1] * after))


@rewrites("rrelu")
def _rrelu(x: Tensor, lower: float, upper: float, **_: Any) -> tuple[Tensor]:
    return (ops.where(x >= 0, x, x * ops.uniform(ops.sizes_of(x), x.dtype, lower, upper)),)
