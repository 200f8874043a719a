"""float8 in a kernel, by way of float16. Triton's own e4m3 needs a recent GPU.

e5m2 is float16's upper byte, and e4m3 a 256th of the number, one bit along.
"""

from __future__ import annotations

import math

import torch

from oarlock.backends.triton.values import Floats, Ints

_E5M2 = torch.float8_e5m2


def binade(x: Floats) -> Floats:
    return (x.view(torch.int32) & 0x7F800000).view(torch.float32)


def rounded(x: Floats, dtype: torch.dtype) -> Floats:
    """Beside a large enough number, float32's last bit is worth float8's."""
    limits = torch.finfo(dtype)
    large = binade(x).clamp(limits.tiny, 2.0**16) * (limits.eps * 2.0**23)
    size = (x.abs() + large) - large
    beyond = x.body.let(Floats, x.coerce(math.inf if dtype is _E5M2 else math.nan))
    return beyond.where(size > limits.max, size).copysign(x)


def encoded(x: Floats, dtype: torch.dtype) -> Ints:
    """For a number that is rounded already."""
    half = x if dtype is _E5M2 else x * (1 / 256)
    bits = x.body.let(Ints, f"{half}.to(tl.float16).to(tl.int16, bitcast=True)").int()
    if dtype is _E5M2:
        return bits >> 8
    return ((bits >> 8) & -0x80) | ((bits >> 7) & 0xFF).clamp(max=0x7F)


def decoded(codes: Ints, dtype: torch.dtype) -> Floats:
    """From int8, with its sign extended."""
    bits = codes << 8
    if dtype is not _E5M2:
        bits = ((codes << 7) & ~0x4000).where((codes & 0x7F) < 0x7F, 0x7E00)
    half = f"{bits}.to(tl.int16).to(tl.float16, bitcast=True)"
    value = codes.body.let(Floats, f"{half}.to(tl.float32)")
    return value if dtype is _E5M2 else value * 256.0
