"""Random bits for rounding: a hash of a parameter's seed and an element's index.

So they depend on no generator, device or thread count, and one int32 resumes them. The arithmetic
wraps around, on int32 tensors or the native kernels' vectors.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

from oarlock.core.half_bits import Number


def _int32(bits: int) -> int:
    return (bits + 2**31) % 2**32 - 2**31


_SEED_STEP = _int32(0x9E3779B9)
_MIXER = 0x21F0AAAD
# Odd, so that each is a permutation: one for the weight, and one for each slot.
_STREAMS = tuple(map(_int32, (0x735A2D97, 0x846CA68B, 0xD35A2D97, 0x85EBCA6B)))


def first_seed(position: int) -> int:
    """For the parameter at `position` in its optimizer, which all replicas agree on."""
    return _int32(zlib.crc32(position.to_bytes(8, "little")))


def next_seed(seed: Number) -> Number:
    return seed + _SEED_STEP


class Noise(NamedTuple):
    """Uniform random integers, one for each element."""

    hashed: Number
    stream: int = 0

    @classmethod
    def of(cls, seed: Number, indices: Number) -> Noise:
        x = indices + seed
        x = (x ^ _top_bits(x, 16)) * _MIXER
        return cls(x ^ _top_bits(x, 17))

    def for_slot(self, index: int) -> Noise:
        return Noise(self.hashed, 1 + index)

    def below_two_to(self, power: int) -> Number:
        return _top_bits(self.hashed * _STREAMS[self.stream], power)


NO_NOISE = Noise(None)


def _top_bits(x: Number, count: int) -> Number:
    return (x >> (32 - count)) & ((1 << count) - 1)
