"""Special functions, and the less common pointwise functions of two operands."""

from __future__ import annotations

from collections.abc import Callable

import torch

from oarlock.core.declare import op
from oarlock.core.op import Precision, Trait
from oarlock.core.typing import Scalar
from oarlock.ops.promotion import as_floating, computed_wide, promoted, rounded_once
from oarlock.ops.ties import larger_number, smaller_number


def _declare_unary(name: str, doc: str) -> None:
    function = getattr(torch.special, name)

    def kernel(x: torch.Tensor) -> torch.Tensor:
        return function(x)

    kernel.__name__, kernel.__doc__ = name, doc
    op(traits=Trait.POINTWISE)(computed_wide(kernel))


def _declare_binary(
    name: str, function: Callable[..., torch.Tensor], doc: str, inplace: bool = True
) -> None:
    def kernel(x: torch.Tensor, y: torch.Tensor | Scalar) -> torch.Tensor:
        return rounded_once(function, x, y)

    kernel.__name__, kernel.__doc__ = name, doc
    op(inplace=inplace, traits=Trait.POINTWISE)(kernel)


def _of_floats(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x, y: function(as_floating(x), as_floating(y))


def _of_whole_numbers(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """A float that is not whole has no divisors, and gives NaN."""

    def kernel(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if not x.is_floating_point():
            return function(x, y)
        are_whole = (x % 1 == 0) & (y % 1 == 0)
        found = function(*(each.where(are_whole, 0).long() for each in (x, y)))
        return found.to(x.dtype).where(are_whole, torch.nan)

    return kernel


def _step(x: torch.Tensor, at_zero: torch.Tensor) -> torch.Tensor:
    return torch.where(x == 0, at_zero, (x > 0).to(x.dtype))


def _incomplete_gamma(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x, y: function(x.detach(), y)


_declare_unary("i0e", "`exp(-abs(x)) * i0(x)`.")
_declare_unary("i1", "The modified Bessel function of the first kind and order 1.")
_declare_unary("i1e", "`exp(-abs(x)) * i1(x)`.")

_declare_binary("fmax", larger_number, "The larger of each pair, passing over NaN.", False)
_declare_binary("fmin", smaller_number, "The smaller of each pair, passing over NaN.", False)
_declare_binary("heaviside", _step, "0 where `x < 0`, `y` where it is 0, and 1 above.", False)
_declare_binary("logaddexp", _of_floats(torch.logaddexp), "`log(exp(x) + exp(y))`.", False)
_declare_binary("hypot", _of_floats(torch.hypot), "`sqrt(x * x + y * y)`, without overflow.")
_declare_binary("gcd", _of_whole_numbers(torch.gcd), "The greatest common divisor of each pair.")
_declare_binary("lcm", _of_whole_numbers(torch.lcm), "The least common multiple of each pair.")
_declare_binary(
    "gammainc",
    _incomplete_gamma(torch.special.gammainc),
    "The regularised lower incomplete gamma function. Only `y` has a gradient.",
)
_declare_binary("gammaincc", _incomplete_gamma(torch.special.gammaincc), "`1 - gammainc(x, y)`.")


@op(inplace=True, traits=Trait.POINTWISE)
def copysign(x: torch.Tensor, y: torch.Tensor | float) -> torch.Tensor:
    """The magnitude of `x` with the sign of `y`."""
    x, y = promoted(x, y)
    if x.is_floating_point():
        return x.copysign(y.detach())
    return (x.long().abs() * (1 - 2 * y.signbit().long())).to(x.dtype)


@op(precision=Precision.EXEMPT, traits=Trait.POINTWISE)
def nextafter(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The number that comes next after `x`, going towards `y`. It has no gradient."""
    return torch.nextafter(*promoted(x.detach(), y.detach()))


@op(inplace=True, traits=Trait.POINTWISE)
@computed_wide
def ldexp(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """`x * 2 ** y`."""
    return as_floating(x) * torch.exp2(y.to(torch.promote_types(as_floating(x).dtype, y.dtype)))


@op(precision=Precision.EXEMPT, traits=Trait.POINTWISE)
@computed_wide
def frexp(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A mantissa of magnitude in [0.5, 1) and an exponent of two, both in the dtype of `x`."""
    mantissa, exponent = x.frexp()
    return mantissa, exponent.to(x.dtype)


@op(inplace=True, traits=Trait.POINTWISE)
@computed_wide
def polygamma(x: torch.Tensor, n: int) -> torch.Tensor:
    """The `n`th derivative of `digamma`."""
    return x.polygamma(n)


@op(inplace=True, traits=Trait.POINTWISE)
@computed_wide
def multigammaln(x: torch.Tensor, p: int) -> torch.Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    return x.mvlgamma(p)


@op(traits=Trait.POINTWISE)
@computed_wide
def stanh(x: torch.Tensor, scale_a: float = 0.67, scale_b: float = 1.7159) -> torch.Tensor:
    """`scale_b * tanh(scale_a * x)`."""
    return scale_b * torch.tanh(scale_a * x)
