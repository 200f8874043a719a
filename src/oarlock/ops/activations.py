"""Activation functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op, op
from oarlock.core.dtypes import torch_dtype, wide_type
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.op import Effect, Precision, Trait
from oarlock.core.typing import Axis, DTypeLike
from oarlock.kernels.transcripts import drawn
from oarlock.ops.fills import fill_number
from oarlock.ops.layouts import is_channels_last
from oarlock.ops.promotion import wide, widened
from oarlock.ops.sizing import like_first, with_size

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


_ATEN = torch.ops.aten
_GELU_CUBIC, _GELU_SCALE = 0.044715, math.sqrt(2 / math.pi)

_backward_op = functools.partial(internal_op, precision=Precision.EXEMPT, traits=Trait.POINTWISE)


@_backward_op(
    formula=lambda grad, out: grad.unless(out <= 0, 0),
    overwriting=lambda grad, out: _ATEN.threshold_backward.grad_input(
        grad, out, 0, grad_input=grad
    ),
)
def relu_backward(grad: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    return _ATEN.threshold_backward.default(grad, out, 0)


@internal_op(
    inplace=True,
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x: {"x": lambda: relu_backward(g, out)},
    formula=lambda x: x.clamp(0),
    overwriting=torch.relu_,
)
def relu(x: torch.Tensor) -> torch.Tensor:
    """`max(x, 0)`."""
    return torch.relu(x)


@_backward_op(formula=lambda grad, x: grad.unless((x <= 0) | (x >= 6), 0))
def relu6_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return _ATEN.hardtanh_backward.default(grad, x, 0, 6)


@internal_op(
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x: {"x": lambda: relu6_backward(g, x)},
    formula=lambda x: x.clamp(0, 6),
)
def relu6(x: torch.Tensor) -> torch.Tensor:
    """`x` clipped to [0, 6]."""
    return F.relu6(x)


def _fusing(formula: Callable[..., Any], gradient: Callable[..., Any]) -> dict[str, Any]:
    """Options for an activation. `gradient` takes the seed, and then what `formula` takes."""
    return {
        "traits": Trait.POINTWISE,
        "formula": formula,
        "backward": lambda *x: {"x": gradient(*x)},
    }


def _between(grad: Any, x: Any, low: float, high: float) -> Any:
    return grad.unless((x <= low) | (x >= high), 0)


def _elu(x: Any, alpha: float, scale: float = 1, rate: float = 1) -> Any:
    return (scale * x).where(x > 0, scale * alpha * (rate * x).expm1())


def _elu_slope(grad: Any, x: Any, alpha: float, scale: float = 1, rate: float = 1) -> Any:
    return grad * scale * (alpha * rate * (rate * x).exp()).unless(x > 0, 1)


def _softplus(x: Any) -> Any:
    return x.clamp(0) + (-x.abs()).exp().log1p()


def _mish_slope(grad: Any, x: Any) -> Any:
    gate = _softplus(x).tanh()
    return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


@internal_op(
    inplace=True,
    **_fusing(lambda x, a: (x * a).where(x < 0, x), lambda g, x, a: (g * a).where(x < 0, g)),
)
def leaky_relu(x: torch.Tensor, negative_slope: float = 0.01) -> torch.Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    # The gradient at zero is one in Paddle, and the slope in PyTorch's own kernel.
    return torch.where(x < 0, x * negative_slope, x)


@internal_op(sizes=like_first, backward=True)
def prelu(x: torch.Tensor, weight: torch.Tensor, data_format: str = "NCHW") -> torch.Tensor:
    """`leaky_relu` with the slopes in `weight`: one in all, or one per channel."""
    axis = -1 if is_channels_last(data_format) else 1
    weight = weight.to(x.dtype)
    if weight.numel() == 1:
        return torch.prelu(x, weight.reshape(1))
    if x.ndim < 2 or weight.shape != (x.shape[axis],):
        raise ValueError(f"prelu needs one slope, or one per channel, got {list(weight.shape)}")
    return torch.prelu(x.movedim(axis, 1), weight).movedim(1, axis)


@internal_op(inplace=True, **_fusing(_elu, _elu_slope))
def elu(x: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return F.elu(x, alpha)


@internal_op(
    **_fusing(
        lambda x, alpha: _elu(x, alpha, rate=1 / alpha) if alpha else None,
        lambda g, x, alpha: _elu_slope(g, x, alpha, rate=1 / alpha),
    )
)
def celu(x: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ZeroDivisionError("celu divides by alpha, which therefore cannot be 0")
    return F.celu(x, alpha)


@internal_op(
    **_fusing(
        lambda x, scale, alpha: _elu(x, alpha, scale) if scale > 1 and alpha >= 0 else None,
        lambda g, x, scale, alpha: _elu_slope(g, x, alpha, scale),
    )
)
def selu(x: torch.Tensor, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA) -> torch.Tensor:
    """`scale * elu(x, alpha)`. The defaults keep a mean of zero and a variance of one."""
    checked_number("scale", scale, above=1)
    return torch.ops.aten.elu(x, checked_number("alpha", alpha, at_least=0), scale)


@internal_op(effect=Effect.RANDOM, traits=Trait.POINTWISE)
def rrelu(x: torch.Tensor, lower: float, upper: float) -> torch.Tensor:
    """`leaky_relu` with a slope for each element, drawn from [lower, upper)."""
    slopes = x.new_empty(x.shape, dtype=wide_type(x.dtype))
    drawn(torch.Tensor.uniform_, slopes, lower, upper)
    return torch.where(x < 0, (x * slopes).to(x.dtype), x)


@internal_op(
    inplace=True,
    **_fusing(
        lambda x, least, value: x.unless(x <= least, value),
        lambda g, x, least, value: g.unless(x <= least, 0),
    ),
)
def thresholded_relu(x: torch.Tensor, threshold: float = 1.0, value: float = 0.0) -> torch.Tensor:
    """`x` where it exceeds `threshold`, and `value` elsewhere."""
    return F.threshold(x, threshold, fill_number(value, x.dtype))


@internal_op(
    legacy="brelu",
    inplace=True,
    **_fusing(lambda x, low, high: x.clamp(low, high) if low <= high else None, _between),
)
def hardtanh(x: torch.Tensor, min: float = -1.0, max: float = 1.0) -> torch.Tensor:
    """`x` clipped to [min, max]."""
    return F.hardtanh(x, min, max)


@internal_op(legacy="hard_shrink", traits=Trait.POINTWISE)
def hardshrink(x: torch.Tensor, threshold: float = 0.5) -> torch.Tensor:
    """Zero where `x` is nearer to zero than `threshold`, and `x` elsewhere."""
    return x.masked_fill(x.abs() < threshold, 0)


@internal_op(
    **_fusing(
        lambda x, most: x - x.clamp(-most, most) if most >= 0 else None,
        lambda g, x, most: g.unless(x.abs() <= most, 0),
    )
)
def softshrink(x: torch.Tensor, threshold: float = 0.5) -> torch.Tensor:
    """`x` moved `threshold` towards zero, and no further than zero."""
    return F.softshrink(x, checked_number("threshold", threshold, at_least=0))


@internal_op(
    ir_name="tanh_shrink",
    legacy="tanhshrink",
    precision=Precision.FLOAT32_AT_O1,
    **_fusing(lambda x: x - x.tanh(), lambda g, x: g * x.tanh() * x.tanh()),
)
def tanhshrink(x: torch.Tensor) -> torch.Tensor:
    """`x - tanh(x)`."""
    return F.tanhshrink(x.to(wide_type(x.dtype))).to(x.dtype)


@internal_op(**_fusing(lambda x: x / (1 + x.abs()), lambda g, x: g / (1 + x.abs()) / (1 + x.abs())))
def softsign(x: torch.Tensor) -> torch.Tensor:
    """`x / (1 + abs(x))`."""
    return F.softsign(x.to(wide_type(x.dtype))).to(x.dtype)


@internal_op(
    ir_name="logsigmoid",
    legacy="log_sigmoid",
    aliases=("logsigmoid",),
    **_fusing(lambda x: -_softplus(-x), lambda g, x: g * (-x).sigmoid()),
)
def log_sigmoid(x: torch.Tensor) -> torch.Tensor:
    """The logarithm of `sigmoid`, computed without underflow."""
    if x.is_complex():
        shift = (-x.real).clamp_min(0).detach()
        return -shift - ((-shift).exp() + (-x - shift).exp()).log()
    return F.logsigmoid(x)


@internal_op(sizes=lambda x, groups, axis: with_size(x.shape, axis, x.shape[axis] // groups))
def maxout(x: torch.Tensor, groups: int, axis: int = 1) -> torch.Tensor:
    """The maximum of each run of `groups` channels of a batch of images."""
    if x.ndim != 4 or axis not in (1, 3, -1):
        raise ValueError(f"maxout needs images with channels on axis 1 or 3, got axis {axis}")
    if x.shape[axis] % checked_integer("groups", groups, at_least=1):
        raise ValueError(f"cannot split {x.shape[axis]} channels into runs of {groups}")
    axis %= x.ndim
    return x.unflatten(axis, (x.shape[axis] // groups, groups)).max(axis + 1).values


def _gelu_form(approximate: bool | str) -> str:
    return approximate if isinstance(approximate, str) else "tanh" if approximate else "none"


def _gelu_gate(x: Any) -> Any:
    return (_GELU_SCALE * (x + _GELU_CUBIC * x * x * x)).tanh()


def _gelu_formula(x: Any, approximate: bool | str) -> Any:
    is_exact = _gelu_form(approximate) == "none"
    return x * (x.normal_share() if is_exact else 0.5 * (1 + _gelu_gate(x)))


def _gelu_backward_formula(grad: Any, x: Any, approximate: str) -> Any:
    if approximate == "none":
        return grad * (x.normal_share() + x * x.normal_density())
    gate = _gelu_gate(x)
    inner = x * (1 - gate * gate) * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)
    return grad * (0.5 * (1 + gate + inner))


def _gelu_backward_in_place(grad: torch.Tensor, x: torch.Tensor, approximate: str) -> torch.Tensor:
    return _ATEN.gelu_backward.grad_input(grad, x, approximate=approximate, grad_input=grad)


@_backward_op(formula=_gelu_backward_formula, overwriting=_gelu_backward_in_place)
def gelu_backward(grad: torch.Tensor, x: torch.Tensor, approximate: str) -> torch.Tensor:
    return _ATEN.gelu_backward.default(grad, x, approximate=approximate)


@internal_op(
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x, form: {"x": lambda: gelu_backward(g, x, _gelu_form(form))},
    formula=_gelu_formula,
)
def gelu(x: torch.Tensor, approximate: bool | str = False) -> torch.Tensor:
    """`x` times the normal distribution function of `x`. True or 'tanh' approximates that."""
    return F.gelu(x, approximate=_gelu_form(approximate))


@op(
    inplace=True,
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x: {"x": lambda: wide(g) * ((1 - wide(out)) * wide(out))},
    formula=lambda x: x.sigmoid(),
)
def sigmoid(x: torch.Tensor) -> torch.Tensor:
    """`1 / (1 + exp(-x))`."""
    return torch.sigmoid(x)


def silu_slope(grad: Any, x: Any) -> Any:
    return grad * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


@_backward_op(formula=silu_slope)
def silu_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    if torch.is_grad_enabled():  # PyTorch's kernel has no derivative of its own.
        return silu_slope(widened(grad), widened(x)).to(x.dtype)
    return _ATEN.silu_backward.default(grad, x)


@internal_op(
    legacy="swish",
    inplace=True,
    aliases=("swish",),
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x: {"x": lambda: silu_backward(g, x)},
    formula=lambda x: x * x.sigmoid(),
)
def silu(x: torch.Tensor) -> torch.Tensor:
    """`x * sigmoid(x)`."""
    return F.silu(x)


@internal_op(**_fusing(lambda x: x * _softplus(x).tanh(), _mish_slope))
def mish(x: torch.Tensor) -> torch.Tensor:
    """`x * tanh(softplus(x))`."""
    return F.mish(x)


@_backward_op(
    formula=lambda grad, x: (grad * (x * (1 / 3) + 0.5)).where(x < 3, grad).unless(x <= -3, 0)
)
def hardswish_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return _ATEN.hardswish_backward.default(grad, x)


@internal_op(
    legacy="hard_swish",
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x: {"x": lambda: hardswish_backward(g, x)},
    formula=lambda x: x * (x + 3).clamp(0, 6) * (1 / 6),
)
def hardswish(x: torch.Tensor) -> torch.Tensor:
    """`x * relu6(x + 3) / 6`."""
    return F.hardswish(x)


@internal_op(
    legacy="hard_sigmoid",
    **_fusing(
        lambda x, slope, offset: (x * slope + offset).clamp(0, 1),
        lambda g, x, slope, offset: _between(g * slope, (x * slope + offset).to(x.stored), 0, 1),
    ),
)
def hardsigmoid(x: torch.Tensor, slope: float = 0.1666667, offset: float = 0.5) -> torch.Tensor:
    """`slope * x + offset`, clipped to [0, 1]."""
    line = x.to(wide_type(x.dtype)) * slope + offset
    # Unlike `clamp`, `hardtanh` passes no gradient at its corners, as Paddle's kernel does not.
    return F.hardtanh(line.to(x.dtype) if x.is_floating_point() else line, 0.0, 1.0)


@internal_op(
    precision=Precision.FLOAT32_AT_O1,
    **_fusing(
        lambda x, beta, most: (
            x.where(beta * x > most, _softplus(beta * x) / beta) if beta else None
        ),
        lambda g, x, beta, most: g.where(beta * x > most, g * (beta * x).sigmoid()),
    ),
)
def softplus(x: torch.Tensor, beta: float = 1, threshold: float = 20) -> torch.Tensor:
    """`log(1 + exp(beta * x)) / beta`, taken as `x` once `beta * x` passes `threshold`."""
    if beta == 0:
        raise ValueError("softplus divides by beta, which therefore cannot be 0")
    return F.softplus(x, beta, threshold)


def _softmax_formula(x: Any, axis: Any, dtype: Any) -> Any:
    if not isinstance(axis, int) or axis != len(x.shape) - 1 or dtype is not None:
        return None
    weights = (x - x.row_max()).exp()
    return weights * (1 / weights.row_sum())


def _softmax_gradients(grad: Any, x: Any, *attributes: Any) -> Any:
    if (out := _softmax_formula(x, *attributes)) is None:
        return None
    out = out.to(x.stored)
    return {"x": out * (grad - (grad * out).row_sum())}


@internal_op(
    precision=Precision.FLOAT32_AT_O1,
    inplace=True,
    sizes=like_first,
    formula=_softmax_formula,
    backward=_softmax_gradients,
)
def softmax(x: torch.Tensor, axis: Axis = -1, dtype: DTypeLike | None = None) -> torch.Tensor:
    """`exp(x)`, scaled to sum to one along `axis`. A `dtype` converts `x` first."""
    return torch.softmax(x, axis, None if dtype is None else torch_dtype(dtype))


@internal_op(precision=Precision.FLOAT32_AT_O1, sizes=like_first)
def log_softmax(x: torch.Tensor, axis: Axis = -1, dtype: DTypeLike | None = None) -> torch.Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    return torch.log_softmax(x, axis, None if dtype is None else torch_dtype(dtype))


@internal_op(effect=Effect.RANDOM, sizes=like_first)
def gumbel_softmax(
    x: torch.Tensor, temperature: float = 1.0, hard: bool = False, axis: Axis = -1
) -> torch.Tensor:
    """A relaxed draw from the logits `x`. `hard` makes it one-hot, and keeps its gradient."""
    waits = drawn(torch.Tensor.exponential_, x.new_empty(x.shape, dtype=wide_type(x.dtype)))
    noisy = x - waits.clamp_min(torch.finfo(waits.dtype).tiny).log()
    soft = (noisy / checked_number("temperature", temperature, above=0)).softmax(axis)
    if hard:
        one_hot = torch.zeros_like(soft).scatter_(axis, soft.argmax(axis, keepdim=True), 1.0)
        soft = one_hot + (soft - soft.detach())
    return soft.to(x.dtype)


@internal_op(sizes=lambda x, axis: with_size(x.shape, axis, x.shape[axis] // 2))
def glu(x: torch.Tensor, axis: Axis = -1) -> torch.Tensor:
    """The first half of `axis`, times the sigmoid of the second half."""
    return F.glu(x, axis)
