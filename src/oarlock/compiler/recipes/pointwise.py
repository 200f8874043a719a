"""Pointwise ops. Each rounds to its result's dtype, wherever the value goes next."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from oarlock.compiler.recipes.registry import (
    FLOATS,
    Gradients,
    gradients_of,
    recipe,
    require,
    require_floats,
)
from oarlock.core.dtypes import torch_dtype
from oarlock.kernels.schedules.terms import Term, read, term
from oarlock.kernels.schedules.trace import Trace
from oarlock.ops.fills import fill_number, is_beyond

_GELU_CUBIC, _GELU_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _is_exact(approximate: bool | str) -> bool:
    require(approximate in (False, True, "none", "tanh"))
    return approximate in (False, "none")


def _gelu_gate(x: Term) -> Term:
    return (_GELU_SCALE * (x + _GELU_CUBIC * x * x * x)).tanh()


def _gelu(x: Term, approximate: bool | str) -> Term:
    return x * (x.normal_share() if _is_exact(approximate) else 0.5 * (1 + _gelu_gate(x)))


def _gelu_slope(x: Term, approximate: str) -> Term:
    if _is_exact(approximate):
        return x.normal_share() + x * x.normal_density()
    gate = _gelu_gate(x)
    return 0.5 * (1 + gate + x * (1 - gate * gate) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x))


def _power(x: Term, exponent: Any) -> Term:
    powers = {1: x, 2: x * x, 3: x * x * x, 0.5: x.sqrt(), -0.5: 1 / x.sqrt(), -1: 1 / x}
    require(isinstance(exponent, int | float) and exponent in powers)
    return powers[exponent]


def _scale(x: Term, scale: Any, bias: float, bias_after_scale: bool, act: None) -> Term:
    require(act is None and not isinstance(scale, torch.Tensor))
    if not bias:
        return x * scale
    return x * scale + bias if bias_after_scale else (x + bias) * scale


# Each takes a term for its op's first argument, and then the attributes.
_UNARY: dict[str, Callable[..., Term]] = {
    "neg": operator.neg,
    "abs": Term.abs,
    "sqrt": Term.sqrt,
    "exp": Term.exp,
    "log": Term.log,
    "tanh": Term.tanh,
    "erf": Term.erf,
    "sigmoid": Term.sigmoid,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "pow": _power,
    "scale": _scale,
    "relu": lambda x: x.clamp(0),
    "relu6": lambda x: x.clamp(0, 6),
    "hardswish": lambda x: x * (x + 3).clamp(0, 6) / 6,
    "silu": lambda x: x * x.sigmoid(),
    "gelu": _gelu,
}
# Those with no gradient rule in ops. Each takes the seed, x and the attributes.
_DERIVATIVES: dict[str, Callable[..., Term]] = {
    "erf": lambda g, x: g * (-x * x).exp() * (2 / math.sqrt(math.pi)),
    "rsqrt": lambda g, x: -0.5 * g * _power(1 / x.sqrt(), 3),
    "pow": lambda g, x, n: g * (n * _power(x, n - 1)),
    "relu6": lambda g, x: g.unless((x <= 0) + (x >= 6), 0),
    "hardswish": lambda g, x: (g * (x / 3 + 0.5)).where(x < 3, g).unless(x <= -3, 0),
    "silu": lambda g, x: g * x.sigmoid() * (1 + x * (1 - x.sigmoid())),
}
_BINARY: dict[str, Callable[[Term, Term], Term]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "relu_backward": lambda grad, out: grad.unless(out <= 0, 0),
}


def _unary(function: Callable[..., Term]) -> Callable[..., torch.Tensor]:
    def traced(t: Trace, x: torch.Tensor, *attributes: Any) -> torch.Tensor:
        require(isinstance(x, torch.Tensor) and x.dtype in FLOATS)
        require(not any(is_beyond(each, x.dtype) for each in attributes))
        return t.evaluate(function(read(x), *attributes), x.dtype)

    return traced


def _derivative(function: Callable[..., Term]) -> Callable[..., Gradients]:
    def traced(t: Trace, seed: torch.Tensor, x: torch.Tensor, *attributes: Any) -> Gradients:
        require(not any(isinstance(each, torch.Tensor) for each in attributes))
        gradient = function(read(seed), read(x), *attributes)
        return {"x": lambda: t.evaluate(gradient, x.dtype)}

    return traced


def _binary(function: Callable[[Term, Term], Term]) -> Callable[..., torch.Tensor]:
    def traced(t: Trace, x: Any, y: Any) -> torch.Tensor:
        require_floats(x, y)
        dtype = torch.result_type(x, y)
        require(not is_beyond(x, dtype) and not is_beyond(y, dtype))
        return t.evaluate(function(term(x), term(y)), dtype)

    return traced


for _table, _register, _wrap in (
    (_UNARY, recipe, _unary),
    (_DERIVATIVES, gradients_of, _derivative),
    (_BINARY, recipe, _binary),
):
    for _name, _function in _table.items():
        _register(_name)(_wrap(_function))


@recipe("gelu_backward")
def _gelu_backward(t: Trace, grad: torch.Tensor, x: torch.Tensor, approximate: str) -> torch.Tensor:
    return t.evaluate(read(grad) * _gelu_slope(read(x), approximate), x.dtype)


@recipe("cast")
def _cast(t: Trace, x: torch.Tensor, dtype: Any) -> torch.Tensor:
    require(x.dtype in (*FLOATS, torch.bool))
    return t.evaluate(read(x), torch_dtype(dtype))


@recipe("keep")
def _keep(t: Trace, x: torch.Tensor, kept: torch.Tensor, factor: float) -> torch.Tensor:
    require_floats(x)
    return t.evaluate((read(x) * factor).where(read(kept), 0), x.dtype)


@recipe("where")
def _where(t: Trace, condition: torch.Tensor, x: Any, y: Any) -> torch.Tensor:
    require_floats(x, y)
    require(condition.dtype is torch.bool)
    dtype = torch.result_type(x, y)
    # The kernel keeps a wider 0-D operand finite.
    require(
        not any(
            isinstance(each, torch.Tensor) and each.itemsize > dtype.itemsize for each in (x, y)
        )
    )
    x, y = (each if isinstance(each, torch.Tensor) else fill_number(each, dtype) for each in (x, y))
    return t.evaluate(term(x).where(read(condition), term(y)), dtype)
