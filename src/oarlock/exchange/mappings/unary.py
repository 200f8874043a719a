"""Functions of one tensor, element by element, and the softmax."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import in_wide
from oarlock.exchange.signatures import (
    F32,
    F64,
    I32,
    Bool,
    Number,
    Old,
    Str,
    Unused,
    Unwritable,
    both_ways,
    paddle_op,
    writes,
)

_SAME_NAME = """
    abs square sqrt rsqrt reciprocal exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh
    cosh tanh asinh acosh atanh erf erfinv lgamma digamma i0 i0e i1 i1e sign relu sigmoid silu
    softsign logsigmoid tanh_shrink bitwise_not conj real imag angle as_real as_complex
"""
for _name in _SAME_NAME.split():
    both_ways(_name)
for _name in ("isnan", "isinf", "isfinite"):
    both_ways(_name, f"{_name}_v2")

both_ways("logical_not")
both_ways("gammaln", ours="lgamma")
both_ways("polygamma", n=I32)
both_ways("gumbel_softmax", temperature=F32, hard=Bool, axis=I32)
writes("isreal")(lambda x: x.imag() == 0 if x.is_complex() else ops.ones_like(x, "bool"))
writes("signbit")(lambda x: (x < 0) | (1 / x < 0))
both_ways("leaky_relu", "leaky_relu negative_slope=alpha", negative_slope=(F64, 0.02))
both_ways("elu", alpha=(F32, 1.0))
both_ways("celu", alpha=(F32, 1.0))
both_ways("selu", scale=(F32, 1.0507009873554805), alpha=(F32, 1.6732632423543772))
both_ways("hardtanh", "brelu", t_min=(F32, 0.0), t_max=(F32, 24.0))
both_ways("hardshrink", "hard_shrink", threshold=(F32, 0.5))
both_ways("softshrink", "softshrink threshold=lambda", threshold=(F32, 0.5))
both_ways("hardsigmoid", "hard_sigmoid", slope=(F32, 0.2), offset=(F32, 0.5))
both_ways("thresholded_relu", threshold=(F32, 1.0), value=(F32, 0.0))
both_ways("softplus", beta=(F64, 1.0), threshold=(F64, 20.0))
both_ways("stanh", scale_a=(F32, 0.67), scale_b=(F32, 1.7159))
both_ways("maxout", groups=I32, axis=(I32, 1))
_gelu = both_ways("gelu", approximate=(Bool, False))
_logit = both_ways("logit", eps=(F64, 1e-6))
_round = both_ways("round", decimals=(I32, 0))

writes("gelu")(lambda x, approximate: _gelu(x, approximate in (True, "tanh")))
writes("logit")(lambda x, eps: _logit(x, eps) if eps else (x / (1 - x)).log())
writes("round")(lambda x, decimals: x if x.is_integer() and decimals >= 0 else _round(x, decimals))
writes("neg")(lambda x: ops.scale(x, -1))
writes("frac")(lambda x: x - x.trunc())
writes("deg2rad")(lambda x: x * (math.pi / 180))
writes("rad2deg")(lambda x: x * (180 / math.pi))
writes("isposinf")(lambda x: x == math.inf)
writes("isneginf")(lambda x: x == -math.inf)
writes("sinc")(in_wide(lambda x: ops.where(x == 0, 1.0, (x * math.pi).sin() / (x * math.pi))))


@writes("glu")
@in_wide
def _write_glu(x: Tensor, axis: int) -> Tensor:
    value, gate = x.split(2, axis)
    return value * gate.sigmoid()


@writes("multigammaln")
@in_wide
def _write_multigammaln(x: Tensor, p: int) -> Any:
    return sum((x - n / 2).lgamma() for n in range(p)) + p * (p - 1) / 4 * math.log(math.pi)


def _declare_rounding(name: str) -> None:
    op = both_ways(name)
    writes(name)(lambda x: op(x) if x.dtype.is_floating_point else x)


for _name in ("floor", "ceil", "trunc"):
    _declare_rounding(_name)


@writes("nan_to_num")
def _write_nan_to_num(x: Tensor, nan: float, posinf: float | None, neginf: float | None) -> Tensor:
    if not x.dtype.is_floating_point:
        return x
    largest = ops.finfo(x.dtype).max
    x = ops.where(x == math.inf, largest if posinf is None else posinf, x)
    x = ops.where(x == -math.inf, -largest if neginf is None else neginf, x)
    return ops.where(x.isnan(), nan, x)


@paddle_op()
def _relu6(x: Tensor, *, threshold: Old = 6.0) -> Tensor:
    return ops.relu6(x) if threshold == 6 else x.clip(0, threshold)


@paddle_op("hardswish", "hard_swish")
def _hardswish(x: Tensor, *, threshold: Old = 6.0, scale: Old = 6.0, offset: Old = 3.0) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return ops.hardswish(x)
    return x * (x + offset).clip(0, threshold) / scale


@paddle_op()
def _swish(x: Tensor, *, beta: Old = 1.0) -> Tensor:
    return ops.silu(x) if beta == 1 else x * (x * beta).sigmoid()


@paddle_op("mish", "mish lambda_=threshold")
def _mish(x: Tensor, *, lambda_: F32 = 20.0) -> Tensor:
    return ops.mish(x) if lambda_ >= 20 else x * ops.softplus(x, 1, lambda_).tanh()


writes("relu6")(_relu6)
writes("hardswish")(_hardswish)
writes("mish")(_mish)


@paddle_op()
def _prelu(x: Tensor, alpha: Tensor, *, data_format: Str = "NCHW", mode: Str = "all") -> Tensor:
    if mode == "element":
        return ops.where(x > 0, x, x * alpha)
    return ops.prelu(x, alpha.flatten(), data_format)


@writes("prelu")
def _write_prelu(x: Tensor, weight: Tensor, data_format: str) -> Tensor:
    layout = "NCHW" if data_format[1] == "C" else "NHWC"
    mode = "all" if weight.shape in ([], [1]) else "channel"
    return _prelu(x, weight.astype(x.dtype), data_format=layout, mode=mode)


@paddle_op()
def _rrelu(x: Tensor, *, lower: F32, upper: F32, is_test: Bool) -> tuple[Tensor, Unused]:
    y = ops.leaky_relu(x, (lower + upper) / 2) if is_test else ops.rrelu(x, lower, upper)
    return y, Unused(x.dtype)


writes("rrelu")(lambda x, lower, upper: _rrelu(x, lower=lower, upper=upper, is_test=False)[0])


@paddle_op()
def _softmax(x: Tensor, *, axis: I32 = -1, data_format: Old = None) -> Tensor:
    return ops.softmax(x, axis)


_log_softmax = both_ways("log_softmax", axis=(I32, -1))
writes("softmax")(lambda x, axis, dtype: _softmax(x.astype(dtype or x.dtype), axis=axis))
writes("log_softmax")(lambda x, axis, dtype: _log_softmax(x.astype(dtype or x.dtype), axis))


@paddle_op("scale", "scale bias=BiasTensor|bias")
def _scale(
    x: Tensor, scale: Number = 1.0, *, bias: F32 = 0.0, bias_after_scale: Bool = True
) -> Any:
    if not isinstance(scale, Tensor) and not isinstance(bias, Tensor):
        if (scale, bias) == (1, 0):
            return x
        if x.dtype.is_floating_point or x.is_complex():
            return ops.scale(x, scale, bias, bias_after_scale)
    factor, offset = (
        each.astype(x.dtype) if isinstance(each, Tensor) else int(each) if x.is_integer() else each
        for each in (scale, bias)
    )
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@writes("scale")
def _write_scale(x: Tensor, scale: Any, bias: Any, bias_after_scale: bool, act: None) -> Tensor:
    # Paddle's bias has 32 bits.
    if bias == 0 or (x.dtype.is_floating_point and x.dtype.itemsize <= 4):
        return _scale(x, scale, bias=bias, bias_after_scale=bias_after_scale)
    return x * scale + bias if bias_after_scale else (x + bias) * scale


@paddle_op("increment", "increment value=step")
def _increment(x: Tensor, *, value: F32 = 1.0) -> Tensor:
    return x + (int(value) if x.is_integer() else value)


@paddle_op("pow", "pow y=FactorTensor|factor")
def _pow(x: Tensor, *, y: F32 = 1.0) -> Tensor:
    return (x ** (int(y) if x.is_integer() and y % 1 == 0 else y)).astype(x.dtype)


@paddle_op()
def _clip(x: Tensor, min: Number, max: Number) -> Tensor:
    if x.is_integer():
        min, max = (n.astype(x.dtype) if isinstance(n, Tensor) else int(n) for n in (min, max))
    return ops.clip(x, min, max)


@writes("clip")
def _write_clip(x: Tensor, lowest: Any, highest: Any) -> Tensor:
    if x.dtype.is_floating_point and all(isinstance(n, int | float) for n in (lowest, highest)):
        return _clip(x, float(lowest), float(highest))
    if x.is_complex():
        raise Unwritable("it is complex")
    x = x if lowest is None else ops.maximum(x, lowest)
    return x if highest is None else ops.minimum(x, highest)
