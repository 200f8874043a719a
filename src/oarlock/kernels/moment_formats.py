"""How a rule's slots are stored. Each format is written once, for tensors and vectors alike.

A second moment moves by a thousandth a step, which rounding to the nearest would lose. So every
narrow format rounds at random, without bias. A step is divided by that moment's root, so none
turns a positive one into zero.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from oarlock.core.half_bits import Number
from oarlock.kernels.master_formats import randomly_rounded
from oarlock.kernels.noise import Noise
from oarlock.kernels.rules import Numbers, Rule


class Stored(NamedTuple):
    """One slot's numbers or codes, and their scale if the format has one."""

    values: Number
    scale: Number = None


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class MomentFormat:
    """Slots in the type that arithmetic is done in."""

    dtype = torch.float32
    has_scales = needs_noise = False
    # Whether `encode` needs each slot's largest magnitude over the whole tensor.
    needs_peaks = False

    def arrays(self, shape: tuple[int, ...], by_rows: bool) -> Sequence[Array]:
        """What holds one slot: its values, then any scales. `by_rows` keeps the rows apart."""
        return (Array(shape, self.dtype),)

    def decode(self, rule: Rule, stored: Sequence[Stored]) -> Numbers:
        return [each.values for each in stored]

    def encode(self, rule: Rule, slots: Numbers, noise: Noise, peaks: Numbers) -> Sequence[Stored]:
        return [Stored(each) for each in slots]


class _Half(MomentFormat):
    dtype = torch.bfloat16
    needs_noise = True

    def encode(self, rule: Rule, slots: Numbers, noise: Noise, peaks: Numbers) -> Sequence[Stored]:
        smallest = torch.finfo(self.dtype).tiny * torch.finfo(self.dtype).eps
        stored = []
        for index, slot in enumerate(slots):
            scale = self.scale_for(peaks[index]) if self.needs_peaks else None
            scaled = slot if scale is None else slot * scale
            values = randomly_rounded(scaled, self.dtype, noise.for_slot(index))
            if index in rule.squares:
                values = values.clamp(min=smallest).where(slot > 0, values)
            stored.append(Stored(values, scale))
        return stored

    def scale_for(self, peak: Number) -> Number:
        # The bound keeps the scale finite for a moment that is all zeros.
        return (torch.finfo(self.dtype).max / 2) / peak.clamp(min=2.0**-100)


class ScaledHalf(_Half):
    """Paddle's XPU scheme: the largest magnitude is stored as half of float16's."""

    dtype = torch.float16
    has_scales = needs_peaks = True

    def arrays(self, shape: tuple[int, ...], by_rows: bool) -> Sequence[Array]:
        return Array(shape, self.dtype), Array((1,), torch.float32)

    def decode(self, rule: Rule, stored: Sequence[Stored]) -> Numbers:
        return [values * (1 / scale.where(scale > 0, 1.0)) for values, scale in stored]


@dataclass(frozen=True)
class _Code:
    """Counts down from a block's largest magnitude, in floats with a few mantissa bits.

    The floats that a code can mean are the same for every scale, which only picks a window of
    them. So a change of scale adds no error, and coding is integer arithmetic. Code 0 is zero.
    """

    bits: int
    mantissa_bits: int
    is_signed: bool

    @property
    def _top_code(self) -> int:
        return (1 << (self.bits - self.is_signed)) - 1

    @property
    def _lost_bits(self) -> int:
        return 23 - self.mantissa_bits

    def decode(self, stored: Stored) -> Number:
        size, lost = stored.values & self._top_code, self._lost_bits
        bits = (stored.scale.view(torch.int32) - (self._top_code << lost)) + (size << lost)
        if self.is_signed:
            bits = bits | ((stored.values << (32 - self.bits)) & _SIGN_BIT)
        return bits.view(torch.float32).where(size > 0, 0.0)

    def encode(self, x: Number, noise: Noise) -> Stored:
        lost, dice = self._lost_bits, noise.below_two_to(self._lost_bits)
        level = (x.abs().view(torch.int32).clamp(max=_LARGEST_SCALE_BITS) + dice) >> lost
        top = level.amax(-1, keepdim=True).clamp(min=_SMALLEST_SCALE_BITS >> lost)
        below = top - self._top_code
        size = (level - below).clamp(min=1)
        if self.is_signed:
            # Below the window, a number becomes its lowest float or zero, still without bias.
            least = ((below + 1) << lost).view(torch.float32)
            size = size.where(dice.float() * (least * 2.0**-lost) < x.abs(), 0)
            size = size | ((x.view(torch.int32) >> (32 - self.bits)) & (self._top_code + 1))
        else:
            size = size.where(x > 0, 0)
        return Stored(size, (top << lost).view(torch.float32))


# 2^-90 and 2^127. Every window is then clear of infinity, and of the slow subnormal numbers.
_SMALLEST_SCALE_BITS, _LARGEST_SCALE_BITS = 37 << 23, 254 << 23
_SIGN_BIT = -(2**31)


@dataclass(frozen=True)
class Blocks(MomentFormat):
    """Codes, with a bfloat16 scale for each block. The last axis of every argument is one block.

    A first moment is stored as a multiple of the second's root. That is about 1 everywhere, so few
    bits cover it, and its rounding error is equally small in every element's step.
    """

    size: int
    first: _Code
    second: _Code
    dtype = torch.uint8
    has_scales = needs_noise = True

    @property
    def codes_per_byte(self) -> int:
        return 8 // self.first.bits

    def arrays(self, shape: tuple[int, ...], by_rows: bool) -> Sequence[Array]:
        rows, width = (shape[0], math.prod(shape[1:])) if by_rows else (1, math.prod(shape))
        codes = Array((rows, -(-width // self.codes_per_byte)), self.dtype)
        return codes, Array((rows, -(-width // self.size)), torch.bfloat16)

    def decode(self, rule: Rule, stored: Sequence[Stored]) -> Numbers:
        squares = {index: self.second.decode(stored[index]) for index in rule.squares}
        unit = _rough_root(squares[rule.squares[0]]) if squares else 1.0
        return [
            squares[index] if index in squares else self.first.decode(each) * unit
            for index, each in enumerate(stored)
        ]

    def encode(self, rule: Rule, slots: Numbers, noise: Noise, peaks: Numbers) -> Sequence[Stored]:
        squares = {at: self.second.encode(slots[at], noise.for_slot(at)) for at in rule.squares}
        unit = 1.0
        if squares:
            # A second moment that overflowed stops its element, but is finite again once stored.
            root = _rough_root(self.second.decode(squares[rule.squares[0]]))
            unit = root.where(slots[rule.squares[0]] < math.inf, math.inf)
        return [
            squares[at] if at in squares else self.first.encode(slot / unit, noise.for_slot(at))
            for at, slot in enumerate(slots)
        ]


def _rough_root(x: Number) -> Number:
    """Within 7% of the square root, by halving the exponent, and never zero."""
    return ((x.view(torch.int32) >> 1) + (127 << 22)).view(torch.float32)


MOMENT_FORMATS: dict[str, MomentFormat] = {
    "float32": MomentFormat(),
    "float16": ScaledHalf(),
    "bfloat16": _Half(),
    "int8": Blocks(64, _Code(8, 4, is_signed=True), _Code(8, 3, is_signed=False)),
    "int4": Blocks(32, _Code(4, 1, is_signed=True), _Code(4, 1, is_signed=False)),
}


@functools.lru_cache(maxsize=4096)
def slot_arrays(moments: str, shape: tuple[int, ...], by_rows: bool) -> Sequence[Array]:
    return MOMENT_FORMATS[moments].arrays(shape, by_rows)
