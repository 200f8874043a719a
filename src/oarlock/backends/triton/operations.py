"""The Triton for each name of `fusion/terms.py`, but loads and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from oarlock.backends.triton import float8
from oarlock.backends.triton.values import Body, Floats, Ints, Value
from oarlock.core.dtypes import FLOAT8_TYPES
from oarlock.fusion.sweeps import Instruction

_F32, _F64 = torch.float32, torch.float64
_EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "negate": "{} * -1.0",  # Triton's minus subtracts from zero, which gives no -0.
    "abs": "tl.abs({})",
    "sqrt": "tl.sqrt_rn({})",
    "exp": "tl.exp({})",
    "exp_of_negative": "tl.exp({})",
    "erf": "tl.erf({})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "{} == 0",
    "where": "tl.where({1}, {0}, {2})",
}


def computed(k: Body, step: Instruction, operands: list[Any]) -> Any:
    name, dtype, _, attribute = step
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*operands)
    if name == "round":
        is_float8 = attribute in FLOAT8_TYPES
        return float8.rounded(operands[0], attribute) if is_float8 else operands[0].to(attribute)
    if name == "number":
        return _number(k, attribute, dtype)
    if name == "convert":
        return converted(operands[0], dtype)
    if name == "divide":
        template = "{} / {}" if dtype is _F64 else "tl.div_rn({}, {})"
        return k.let(Floats, template.format(*operands))
    return k.let(_kind_of(dtype), _EXPRESSIONS[name].format(*operands))


def converted(x: Value, dtype: torch.dtype) -> Any:
    return x.body.let(_kind_of(dtype), f"{x}.to({_type_of(dtype)})")


def _kind_of(dtype: torch.dtype) -> type[Value]:
    return Floats if dtype.is_floating_point else Value if dtype is torch.bool else Ints


def _type_of(dtype: torch.dtype) -> str:
    return str(dtype).replace("torch", "tl")


def _number(k: Body, value: str | int, dtype: torch.dtype) -> Value:
    if isinstance(value, int):
        return k.let(Ints, f"tl.full((), {value}, {_type_of(dtype)})")
    # By its bits, since Triton drops the sign of a zero.
    word = torch.int64 if dtype is _F64 else torch.int32
    exact = torch.tensor(float.fromhex(value), dtype=_F64, device="cpu").to(dtype)
    bits = _number(k, int(exact.view(word)), word)
    return k.let(Floats, f"{bits}.to({_type_of(dtype)}, bitcast=True)  # {float(exact)!r}")


def _log(x: Floats) -> Floats:
    """NVIDIA's library takes a subnormal number for zero."""
    is_tiny = x < torch.finfo(_F32).tiny
    log = x.body.let(Floats, f"tl.log({(x * 2.0**24).where(is_tiny, x)})")
    return (log - 24 * math.log(2)).where(is_tiny, log)


def _tanh(x: Floats) -> Floats:
    """Triton's own needs NVIDIA's library, which its interpreter lacks. Within 2e-6 of itself."""
    square, series = x * x, x.body.let(Floats, x.coerce(62 / 2835))
    for each in (-17 / 315, 2 / 15, -1 / 3, 1.0):
        series = square.multiply_add(series, each)
    far = 1.0 - x.body.let(Floats, f"2.0 / {(x.abs() * 2.0).exp() + 1.0}")
    return (x * series).where(square < 1 / 16, far.copysign(x))


def _normal_share(x: Floats) -> Floats:
    return x.body.let(Floats, f"tl.erf({x * math.sqrt(0.5)})").multiply_add(0.5, 0.5)


_FUNCTIONS: dict[str, Callable[..., Floats]] = {
    "binade": float8.binade,
    "log": _log,
    "tanh": _tanh,
    "normal_share": _normal_share,
    "normal_density": lambda x: (x * x * -0.5).exp() * (1 / math.sqrt(2 * math.pi)),
}
