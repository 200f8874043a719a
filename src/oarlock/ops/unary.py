"""Pointwise functions of one operand."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.declare import op
from oarlock.core.op import Precision, Trait
from oarlock.core.tensor import Tensor
from oarlock.ops.fills import fill_number
from oarlock.ops.promotion import ranged, steep, wide, widened, widened_for_backward
from oarlock.ops.sizing import on_elements

_BLACK = Precision.FLOAT32_AT_O1
_STEEP = ("acosh", "asinh", "atan", "digamma", "erf", "log10", "reciprocal", "rsqrt", "sinc", "tan")


def _declare(
    name: str,
    doc: str,
    precision: Precision = Precision.FOLLOW,
    inplace: bool = True,
    aliases: tuple[str, ...] = (),
    slope: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    **options: Any,
) -> Callable[..., Any]:
    """Declares an op that is PyTorch's function of the same name.

    `slope` is its gradient, from the seed, the result and `x`.
    """
    function = steep(getattr(torch, name)) if name in _STEEP else getattr(torch, name)

    def kernel(x: torch.Tensor) -> torch.Tensor:
        return function(x)

    kernel.__name__, kernel.__doc__ = name, doc
    if slope is not None:
        options["gradient"] = lambda g, out, x: {"x": lambda: slope(g, out, x)}
    options |= {"precision": precision, "inplace": inplace, "aliases": aliases}
    return op(traits=Trait.POINTWISE, **options)(kernel)


abs = _declare(
    "abs",
    "The magnitude of each element.",
    aliases=("__abs__",),
    slope=lambda g, out, x: g * x.sign(),
    formula=lambda x: x.abs(),
)
neg = _declare(
    "neg",
    "`-x`.",
    aliases=("__neg__", "negative"),
    slope=lambda g, out, x: -g,
    formula=lambda x: -x,
    elements=on_elements(operator.neg),
)
floor = _declare("floor", "Each element rounded down.")
ceil = _declare("ceil", "Each element rounded up.")
trunc = _declare("trunc", "Each element rounded towards zero.")

square = _declare(
    "square", "`x * x`.", _BLACK, slope=lambda g, out, x: g * (2 * x), formula=lambda x: x * x
)
sqrt = _declare(
    "sqrt",
    "The square root of each element.",
    slope=lambda g, out, x: g / (2 * out),
    formula=lambda x: x.sqrt(),
)
rsqrt = _declare(
    "rsqrt",
    "`1 / sqrt(x)`.",
    _BLACK,
    slope=lambda g, out, x: -0.5 * ranged(g) * ranged(out) ** 3,
    formula=lambda x: 1 / x.sqrt(),
)
reciprocal = _declare(
    "reciprocal",
    "`1 / x`.",
    _BLACK,
    slope=lambda g, out, x: -ranged(g) * (ranged(out) * out),
    formula=lambda x: 1 / x,
)

exp = _declare(
    "exp", "`e ** x`.", _BLACK, slope=lambda g, out, x: g * out, formula=lambda x: x.exp()
)
log = _declare(
    "log",
    "The natural logarithm of each element.",
    _BLACK,
    slope=lambda g, out, x: g / x,
    formula=lambda x: x.log(),
)
log2 = _declare("log2", "The logarithm to base 2 of each element.", _BLACK)
log10 = _declare("log10", "The logarithm to base 10 of each element.", _BLACK)
log1p = _declare("log1p", "`log(1 + x)`, accurate near zero.")

sin = _declare("sin", "The sine of each element.", slope=lambda g, out, x: g * x.cos())
cos = _declare("cos", "The cosine of each element.", slope=lambda g, out, x: g * -x.sin())
tan = _declare("tan", "The tangent of each element.", _BLACK)
asin = _declare("asin", "The inverse of `sin`.", _BLACK)
acos = _declare("acos", "The inverse of `cos`.", _BLACK)
atan = _declare("atan", "The inverse of `tan`.")
sinh = _declare("sinh", "The hyperbolic sine of each element.", _BLACK)
cosh = _declare("cosh", "The hyperbolic cosine of each element.", _BLACK)
tanh = _declare(
    "tanh",
    "The hyperbolic tangent of each element.",
    slope=lambda g, out, x: wide(g) * (1 - wide(out).square()),
    formula=lambda x: x.tanh(),
)
asinh = _declare("asinh", "The inverse of `sinh`.")
acosh = _declare("acosh", "The inverse of `cosh`.")
atanh = _declare("atanh", "The inverse of `tanh`.", _BLACK)

erf = _declare(
    "erf",
    "The error function of each element.",
    slope=lambda g, out, x: wide(g) * (-wide(x).square()).exp() * (2 / math.sqrt(math.pi)),
    formula=lambda x: x.erf(),
)
erfinv = _declare("erfinv", "The inverse of `erf`.", _BLACK)
lgamma = _declare("lgamma", "`log(abs(gamma(x)))`.", aliases=("gammaln", "gammaln_"))
digamma = _declare("digamma", "The derivative of `lgamma`.")
i0 = _declare("i0", "The modified Bessel function of the first kind and order 0.")
sinc = _declare("sinc", "`sin(pi * x) / (pi * x)`, and 1 at 0.")

deg2rad = _declare("deg2rad", "Degrees as radians.", inplace=False)
rad2deg = _declare("rad2deg", "Radians as degrees.", inplace=False)

isnan = _declare(
    "isnan", "Which elements are NaN.", Precision.EXEMPT, inplace=False, formula=lambda x: ~x.eq(x)
)
isinf = _declare("isinf", "Which elements are infinite.", Precision.EXEMPT, inplace=False)
isfinite = _declare(
    "isfinite",
    "Which are neither NaN nor infinite.",
    Precision.EXEMPT,
    False,
    formula=lambda x: x.is_finite(),
)
isposinf = _declare("isposinf", "Which elements are infinity.", Precision.EXEMPT, False)
isneginf = _declare("isneginf", "Which elements are minus infinity.", Precision.EXEMPT, False)
isreal = _declare("isreal", "Which elements have no imaginary part.", Precision.EXEMPT, False)
signbit = _declare("signbit", "Which elements are negative, -0.0 too.", Precision.EXEMPT, False)


@op(precision=_BLACK, inplace=True, traits=Trait.POINTWISE)
def expm1(x: torch.Tensor) -> torch.Tensor:
    """`exp(x) - 1`, accurate near zero."""
    # The gradient adds one to the result, which in half is -1 long before the slope is zero.
    return widened_for_backward(x).expm1().to(x.dtype) if x.is_floating_point() else x.expm1()


@op(inplace=True, traits=Trait.POINTWISE)
def frac(x: torch.Tensor) -> torch.Tensor:
    """`x - trunc(x)`."""
    return x.frac() if x.is_floating_point() else torch.zeros_like(x)


@op(
    aliases=("sgn",),
    traits=Trait.POINTWISE,
    formula=lambda x: x.unless(x > 0, 1).unless(x < 0, -1).unless(x.eq(0), 0),
)
def sign(x: torch.Tensor) -> torch.Tensor:
    """`x / abs(x)`, and 0 at 0. NaN stays NaN."""
    return x.sign().masked_fill(x.isnan(), torch.nan) if x.is_floating_point() else x.sgn()


@op(inplace=True, traits=Trait.POINTWISE)
def round(x: torch.Tensor, decimals: int = 0) -> torch.Tensor:
    """Each element rounded to `decimals` places, with halves going to the even neighbour."""
    if x.is_complex():
        return torch.view_as_complex(torch.view_as_real(x).round(decimals=decimals))
    if decimals == 0 or (decimals > 0 and not x.is_floating_point()):
        return x.round()
    if not x.is_floating_point():
        return _nearest_multiple(x, 10**-decimals)
    return widened(x).round(decimals=decimals).to(x.dtype)


def _nearest_multiple(x: torch.Tensor, unit: int) -> torch.Tensor:
    """Of those that the integer dtype of `x` holds. A tie goes to the even one."""
    limits = torch.iinfo(x.dtype)
    if unit > limits.max:
        return torch.zeros_like(x)
    below, rest = x.floor_divide(unit), x.remainder(unit)
    nearest = below + (rest + (below & 1) > unit // 2)
    return nearest.clamp(-(-limits.min // unit), limits.max // unit) * unit


@op(inplace=True, traits=Trait.POINTWISE)
def logit(x: torch.Tensor, eps: float | None = None) -> torch.Tensor:
    """`log(x / (1 - x))`, after clipping `x` to [eps, 1 - eps]."""
    return torch.logit(widened(x), eps).to(x.dtype) if x.is_floating_point() else x.logit(eps)


@op(precision=Precision.EXEMPT, inplace=True, traits=Trait.POINTWISE)
def nan_to_num(
    x: torch.Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> torch.Tensor:
    """`x` with NaN and the infinities replaced, the latter by default with the dtype's limits."""
    given = (None if each is None else fill_number(each, x.dtype) for each in (nan, posinf, neginf))
    return x.nan_to_num(*given)
