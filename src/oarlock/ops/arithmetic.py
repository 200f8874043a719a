"""Pointwise arithmetic on two or more operands."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.dtypes import HALF_TYPES, dtype_label
from oarlock.core.op import Gradients, Precision, Trait
from oarlock.core.sizes import could_match
from oarlock.core.symbols import greatest, least
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Scalar
from oarlock.ops.arguments import are_plain, number
from oarlock.ops.fills import is_beyond, scaled_mask
from oarlock.ops.promotion import (
    as_bound,
    as_operand,
    compared,
    of_one_dtype,
    pointwise,
    promoted,
    ranged,
    rounded_once,
    steep,
    widened,
)
from oarlock.ops.sizing import agreed, broadcast, like_first, on_elements, operands_in, per_row
from oarlock.ops.ties import clamped

_steep_div, _steep_pow, _steep_atan2 = steep(torch.div), steep(torch.pow), steep(torch.atan2)


def _add_in_place(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    # Sizes that were unknown may turn out to broadcast.
    return x.add_(y) if x.shape == y.shape else x + y


@op(
    legacy="elementwise_add",
    inplace=True,
    traits=Trait.POINTWISE | Trait.COMMUTES,
    gradient=lambda g, out, x, y: {"x": lambda: g, "y": lambda: g},
    formula=operator.add,
    elements=on_elements(operator.add),
    overwriting=_add_in_place,
)
def add(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x + y`, with broadcasting."""
    return pointwise(torch.add, x, y)


@op(
    legacy="elementwise_sub",
    inplace=True,
    aliases=("sub", "sub_"),
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x, y: {"x": lambda: g, "y": lambda: -g},
    formula=operator.sub,
    elements=on_elements(operator.sub),
)
def subtract(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x - y`, with broadcasting."""
    return pointwise(torch.sub, x, y)


@op(
    legacy="elementwise_mul",
    inplace=True,
    aliases=("mul", "mul_"),
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x, y: {"x": lambda: g * y, "y": lambda: g * x},
    formula=operator.mul,
    elements=on_elements(operator.mul),
)
def multiply(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x * y`, with broadcasting."""
    if type(x) is not torch.Tensor and isinstance(y, torch.Tensor):
        x, y = y, x
    if type(y) is not torch.Tensor and isinstance(x, torch.Tensor) and is_beyond(y, x.dtype):
        return scaled_mask(x.float() * y, y, x.dtype)
    return pointwise(torch.mul, x, y)


@op(
    legacy="elementwise_div",
    inplace=True,
    aliases=("div", "div_", "true_divide"),
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x, y: {"x": lambda: g / y, "y": lambda: -ranged(g) * (ranged(out) / y)},
    formula=operator.truediv,
)
def divide(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x / y`, with broadcasting. Integers give float32."""
    return pointwise(_steep_div if getattr(y, "requires_grad", False) else torch.div, x, y)


@op(
    legacy="elementwise_floordiv",
    inplace=True,
    traits=Trait.POINTWISE,
    elements=on_elements(operator.floordiv),
)
def floor_divide(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x / y`, rounded down. It has no gradient."""
    return rounded_once(torch.floor_divide, x, y).detach()


def _remainder(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    if not x.is_complex():
        return torch.remainder(x, y)
    parts = torch.view_as_real((x / y).detach())
    return x - y * torch.view_as_complex((parts + 0.5 * parts.sign()).trunc())


@op(
    legacy="elementwise_mod",
    inplace=True,
    aliases=("mod", "floor_mod", "mod_", "floor_mod_"),
    traits=Trait.POINTWISE,
    elements=on_elements(operator.mod),
)
def remainder(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x % y`, which has the sign of `y`. A complex quotient is rounded to the nearest."""
    return rounded_once(_remainder, x, y)


def _power_gradient(g: Tensor, out: Tensor, x: Tensor, y: Any) -> Gradients:
    if not isinstance(y, int | float) or y == 0:
        return None
    return {
        "x": lambda: ranged(g) * (y * ranged(x) ** (y - 1)) if y < 0 else g * (y * x ** (y - 1))
    }


def _power_formula(x: Any, y: Any) -> Any:
    if not isinstance(y, int | float):
        return None
    return {1: x, 2: x * x, 3: x * x * x, 0.5: x.sqrt(), -0.5: 1 / x.sqrt(), -1: 1 / x}.get(y)


@op(
    legacy="elementwise_pow",
    precision=Precision.FLOAT32_AT_O1,
    inplace=True,
    traits=Trait.POINTWISE,
    gradient=_power_gradient,
    formula=_power_formula,
)
def pow(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x ** y`, with broadcasting."""
    return pointwise(torch.pow if isinstance(y, int | float) and y >= 0 else _steep_pow, x, y)


def _extreme(function: Callable[..., torch.Tensor], x: Any, y: Any) -> torch.Tensor:
    if not isinstance(x, torch.Tensor):
        x, y = y, x
    if not isinstance(x, torch.Tensor) or x.is_floating_point():
        return function(*promoted(x, y))
    if isinstance(y, int):
        y = as_bound(y, x.dtype, is_lower=function is torch.maximum)
    return rounded_once(function, x, y)


@op(
    legacy="elementwise_max",
    traits=Trait.POINTWISE,
    elements=on_elements(np.frompyfunc(greatest, 2, 1)),
    backward=True,
)
def maximum(x: torch.Tensor, y: torch.Tensor | Scalar) -> torch.Tensor:
    """The larger of each pair, or NaN if either is. A tie shares the gradient."""
    return _extreme(torch.maximum, x, y)


@op(
    legacy="elementwise_min",
    traits=Trait.POINTWISE,
    elements=on_elements(np.frompyfunc(least, 2, 1)),
    backward=True,
)
def minimum(x: torch.Tensor, y: torch.Tensor | Scalar) -> torch.Tensor:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient."""
    return _extreme(torch.minimum, x, y)


@op(traits=Trait.POINTWISE)
def atan2(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The angle whose tangent is `x / y`, in the quadrant that their signs give."""
    x, y = compared(x, y)
    return _steep_atan2(x, y) if x.is_floating_point() else torch.atan2(x.double(), y.double())


@internal_op(traits=Trait.POINTWISE)
def trunc_divide(x: torch.Tensor | Scalar, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x / y`, rounded towards zero. It has no gradient."""
    return rounded_once(functools.partial(torch.div, rounding_mode="trunc"), x, y).detach()


def _scale_formula(x: Any, scale: Any, bias: Any, bias_after_scale: bool, act: None) -> Any:
    if not all(isinstance(each, int | float) for each in (scale, bias)):
        return None
    if not bias:
        return x * scale
    return x * scale + bias if bias_after_scale else (x + bias) * scale


@op(
    inplace=True,
    sizes=like_first,
    gradient=lambda g, out, x, scale, *rest: (
        {"x": lambda: g * scale} if are_plain(scale, rest) else None
    ),
    formula=_scale_formula,
)
def scale(
    x: torch.Tensor,
    scale: float | torch.Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: None = None,
) -> torch.Tensor:
    """`x * scale + bias`, or else `(x + bias) * scale`, in the dtype of `x`."""
    if act is not None:
        raise ValueError(f"the op takes no act={act!r}: use paddle.scale")
    if not (x.is_floating_point() or x.is_complex()):
        scale = number(scale)
        if scale % 1 or bias % 1:
            raise TypeError(f"a {dtype_label(x.dtype)} tensor needs a whole scale and bias")
        scale, bias = int(scale), int(bias)
    elif isinstance(scale, torch.Tensor):
        scale = scale.reshape(())
    may_be_mask = is_beyond(scale, x.dtype)
    if bias == 0 and not may_be_mask:
        return pointwise(torch.mul, x, scale).to(x.dtype)
    wide = widened(x)
    wide = wide * scale + bias if bias_after_scale else (wide + bias) * scale
    return scaled_mask(wide, scale, x.dtype) if may_be_mask else wide.to(x.dtype)


@composite()
def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Adds `value` to the one element of `x`, in place."""
    if not could_match(x.shape, [1] * x.ndim):
        raise ValueError(f"increment needs one element, got a tensor of shape {list(x.shape)}")
    return x.scale_(1.0, value)


@op(
    inplace=True,
    aliases=("clamp", "clamp_"),
    sizes=lambda x, *bounds: broadcast(
        x, [each for each in operands_in(bounds) if each.numel != 1]
    ),
    backward=True,
)
def clip(
    x: torch.Tensor,
    min: float | torch.Tensor | None = None,
    max: float | torch.Tensor | None = None,
) -> torch.Tensor:
    """`x` limited to [min, max]. On a bound, the whole gradient goes to `x`."""
    if min is None and max is None:
        return x.clone()
    if isinstance(min, torch.Tensor) or isinstance(max, torch.Tensor):
        bounds = _bound(min, x), _bound(max, x)
        if x.is_floating_point() or any(b is not None and b.is_floating_point() for b in bounds):
            return clamped(x, *bounds)
        return clamped(x.long(), *bounds).to(x.dtype)
    if min is not None and max is not None and min > max:
        raise ValueError(f"min must not exceed max, got {min} and {max}")
    lowest = None if min is None else as_bound(min, x.dtype, is_lower=True)
    return clamped(x, lowest, None if max is None else as_bound(max, x.dtype, is_lower=False))


def _bound(bound: float | torch.Tensor | None, x: torch.Tensor) -> torch.Tensor | None:
    if bound is None:
        return None
    if isinstance(bound, torch.Tensor) and bound.numel() == 1:
        bound = bound.reshape(())
    dtype = x.dtype if x.is_floating_point() else torch.result_type(x.long(), bound)
    return as_operand(bound, dtype, x.device).detach()


@op(inplace=True, traits=Trait.POINTWISE)
def lerp(x: torch.Tensor, y: torch.Tensor, weight: torch.Tensor | float) -> torch.Tensor:
    """`x + weight * (y - x)`."""
    x, y = promoted(x, y)
    if isinstance(weight, torch.Tensor):
        return torch.lerp(x, y, weight.to(x.dtype))
    return torch.lerp(x, y, weight)


def _sum_shape(*terms: Any) -> Any:
    shapes = [each.shape for each in operands_in(terms)]
    return tuple(map(agreed, *(each for each in shapes if len(each) == len(shapes[0]))))


@op(sizes=_sum_shape)
def add_n(inputs: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    """The sum of tensors that have one shape."""
    terms = [inputs] if isinstance(inputs, torch.Tensor) else inputs
    # Paddle lets half terms join a float32 sum.
    mixed = {each.dtype for each in terms} - set(HALF_TYPES) == {torch.float32}
    first, *rest = of_one_dtype([widened(each) for each in terms] if mixed else terms)
    if any((each.shape or (1,)) != (first.shape or (1,)) for each in rest):
        raise ValueError(f"the tensors must have one shape, got {[[*t.shape] for t in terms]}")
    total = functools.reduce(torch.add, rest, widened(first))
    return total.reshape(first.shape).to(first.dtype, copy=not rest)


@op(precision=Precision.TOTAL, one_dtype=True, sizes=per_row)
def dot(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The inner product of two vectors, or of each pair of rows of two matrices."""
    of_one_dtype((x, y))
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError("x and y must be vectors or matrices of one shape")
    return (widened(x) * y).sum(-1).to(x.dtype)


@op(aliases=("ger",), sizes=lambda x, y: (x.numel, y.numel))
def outer(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The product of each element of `x` with each of `y`, as a matrix."""
    return pointwise(torch.mul, x.reshape(-1, 1), y.reshape(1, -1))
