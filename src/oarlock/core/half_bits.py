"""The float32 numbers that lie between neighbouring half numbers.

A number's *position* is the bit pattern of its magnitude in the half type, followed by the bits
that the half type lacks. Between neighbours it is linear, so integer arithmetic rounds exactly.

These functions take float32 and int32 tensors, or the native kernels' vectors.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import torch

Number: TypeAlias = Any

LOST_BITS = {torch.bfloat16: 16, torch.float16: 13}
RESIDUAL_BITS = 8
_QUIET_NAN = 0x7FC00000
_SMALLEST_NORMAL_FLOAT16 = 2.0**-14
_ONE_EXPONENT = 1 << 23
_FLOAT16_BIAS = (127 - 15) * _ONE_EXPONENT


def position(x: Number, half: torch.dtype) -> Number:
    """The position of `x`'s magnitude, as an int32."""
    # Some devices' NaN has every bit set, and adding to that would overflow.
    bits = x.abs().view(torch.int32).clamp(max=_QUIET_NAN)
    if half is torch.bfloat16:
        return bits
    # Subnormal numbers are spaced as the smallest normal ones are, so they are measured there.
    lifted = (x.abs() + _SMALLEST_NORMAL_FLOAT16).view(torch.int32) - _ONE_EXPONENT
    return lifted.where(x.abs() < _SMALLEST_NORMAL_FLOAT16, bits) - _FLOAT16_BIAS


def number_at(at: Number, sign: Number, half: torch.dtype) -> Number:
    """The number at a position, with the sign of `sign`."""
    if half is torch.bfloat16:
        return at.view(torch.float32).copysign(sign)
    lowered = (at + (_FLOAT16_BIAS + _ONE_EXPONENT)).view(torch.float32) - _SMALLEST_NORMAL_FLOAT16
    return lowered.where(at < _ONE_EXPONENT, (at + _FLOAT16_BIAS).view(torch.float32)).copysign(
        sign
    )


def refined(weight: Number, residual: Number, half: torch.dtype) -> Number:
    """A half weight, moved by `residual` 256ths of the way to its neighbour."""
    at = position(weight, half) + (residual << (LOST_BITS[half] - RESIDUAL_BITS))
    return number_at(at.clamp(min=0), weight, half).where(weight.abs() < math.inf, weight)


def residual_of(fine: torch.Tensor, half: torch.dtype) -> torch.Tensor:
    """The int8 that best makes up for rounding `fine` to `half`."""
    weight, step = fine.to(half).float(), LOST_BITS[half] - RESIDUAL_BITS
    lost = position(fine.float(), half) - position(weight, half)
    return ((lost + (1 << (step - 1))) >> step).clamp(-128, 127).to(torch.int8)
