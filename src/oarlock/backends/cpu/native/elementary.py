"""Vector exp, log, tanh, erf and the normal distribution function, in float32.

NaN and infinities pass through as they do in a C library, so that no overflow is hidden.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import torch

from oarlock.backends.cpu.native.values import Floats, Ints

# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
# ln 2 in two parts. The first has few enough bits for its product with an exponent to be exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
_SQRT_HALF_BITS = 0x3F3504F3


def _polynomial(x: Floats, coefficients: list[float]) -> Floats:
    total = x.full_like(coefficients[-1])
    for each in reversed(coefficients[:-1]):
        total = total.multiply_add(x, each)
    return total


def _reduced(x: Floats) -> tuple[Ints, Floats]:
    """n and e^r - 1, where x is n ln 2 + r."""
    shifted = x.multiply_add(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    higher = _polynomial(r, [1 / math.factorial(power) for power in range(2, 8)])
    return shifted.view(torch.int32) - _ROUNDER_BITS, (r * r).multiply_add(higher, r)


def _two_to(n: Ints) -> Floats:
    return ((n + 127) << 23).view(torch.float32)


def exp(x: Floats) -> Floats:
    """Within 2 units in the last place."""
    n, excess = _reduced(x.clamp(-104.0, 89.0))
    # In two steps, as 2^n itself may be beyond the range.
    return (excess + 1) * _two_to(n >> 1) * _two_to(n - (n >> 1))


def exp_of_negative(x: Floats) -> Floats:
    """A shorter `exp` for x <= 0. It gives 0 below e^-87, and so no slow subnormal number."""
    n, excess = _reduced(x)
    return x.full_like(0).where(x < -87, (excess + 1) * _two_to(n))


def tanh(x: Floats) -> Floats:
    """Within 4 units in the last place."""
    n, excess = _reduced((x.abs() * 2).clamp(0.0, 20.0))
    grown = _two_to(n).multiply_add(excess, _two_to(n) - 1)  # e^2x - 1, without cancellation.
    return (grown / (grown + 2)).copysign(x)


def log(x: Floats) -> Floats:
    """Within 3 units in the last place."""
    is_tiny = x < 2.0**-126
    bits = (x * 2.0**24).where(is_tiny, x).view(torch.int32)
    # x is m 2^n, with m between the square roots of 1/2 and 2.
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    m = (bits - (exponent << 23)).view(torch.float32)
    n = (exponent - 24).where(is_tiny, exponent).float()
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / power for power in range(1, 11, 2)])
    usual = n.multiply_add(_LN2_HIGH, n.multiply_add(_LN2_LOW, series))
    unusual = x.full_like(-math.inf).where(x.eq(0), math.nan)
    return usual.where(x < math.inf, x).where(x > 0, unusual)


def erf(x: Floats) -> Floats:
    """Within 8 units in the last place."""
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(8)]
    near_zero = x * _polynomial(x * x, [each * 2 / math.sqrt(math.pi) for each in terms])
    tail = normal(x.abs() * -math.sqrt(2))[0]
    return near_zero.where(x.abs() < 0.7, (1 - 2 * tail).copysign(x))


def normal(x: Floats) -> tuple[Floats, Floats]:
    """The standard normal distribution function and density, each within 3e-7."""
    bell, t = exp_of_negative(x * x * -0.5), 1 / x.abs().multiply_add(_TAIL_RATE, 1.0)
    tail = bell * t * _polynomial(t, _tail_coefficients())
    return tail.where(x < 0, 1 - tail), bell * (1 / math.sqrt(2 * math.pi))


_TAIL_RATE = 0.25


@functools.cache
def _tail_coefficients() -> list[float]:
    """Fits the tail beyond x, over t e^(-x^2 / 2), which is smooth in t = 1 / (1 + x / 4)."""
    x = np.linspace(0, 13, 2000) ** 2 / 13
    t = 1 / (1 + _TAIL_RATE * x)
    ratio = np.array([math.erfc(each / math.sqrt(2)) / 2 for each in x]) * np.exp(x * x / 2) / t
    fitted = np.polynomial.polynomial.polyfit(t, ratio, 7, w=1 / ratio)
    return [float(each) for each in fitted.astype(np.float32)]
