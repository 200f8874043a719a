"""The kernels of the second pass, written for each pairing of a rule with storage formats.

A trust ratio, or one scale for a whole moment, depends on the step's own results. A survey finds
those first. What all of a tensor's tasks read is advanced last, by a kernel of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from oarlock.backends.triton.emitter import Emitter, built
from oarlock.backends.triton.launcher import Kernel
from oarlock.backends.triton.norms import SUMS, norm_from, sums_of_squares
from oarlock.backends.triton.tables import Row
from oarlock.backends.triton.values import Floats, Ints
from oarlock.kernels.master_formats import MasterFormat
from oarlock.kernels.moment_formats import Blocks, MomentFormat, ScaledHalf, Stored
from oarlock.kernels.noise import NO_NOISE, Noise, next_seed
from oarlock.kernels.rules import Rule, Settings, conditioned, trust_ratio

TILE = 2048
_F32 = torch.float32


class Variant(NamedTuple):
    """Everything that changes a kernel's code."""

    rule: Rule
    hyper_count: int
    rewrites_grad: bool
    weight: torch.dtype
    grad: torch.dtype
    moments: MomentFormat
    masters: MasterFormat
    is_aligned: bool

    @property
    def has_seed(self) -> bool:
        return self.masters.needs_noise or self.moments.needs_noise

    @property
    def findings(self) -> int:
        """How many numbers the survey finds for each tensor."""
        peaks = len(self.rule.slots) * self.moments.needs_peaks
        return 2 * SUMS if self.rule.has_trust_ratio else peaks

    def stages(self) -> list[tuple[Kernel, bool]]:
        """The kernels in order, and whether each has a program for a task or for a tensor."""
        stages = [(_survey_tile, True), (_gather_survey, False)] if self.findings else []
        stages.append((_update_tile, True))
        if self.rule.counters or self.has_seed:
            stages.append((_advance_state, False))
        return [(built(write, self), by_task) for write, by_task in stages]


class _Parameter:
    """One row of the table: the addresses of a weight, its gradient, its master, its seed, and
    then of its slots, scales and counters."""

    def __init__(self, k: Emitter, variant: Variant, by_task: bool) -> None:
        k.leave_if(k.argument("skip", torch.uint8)[0] > 0)
        self.k, self.variant = k, variant
        rule, moments, is_aligned = variant.rule, variant.moments, variant.is_aligned
        slot_count = len(rule.slots)
        scale_count = slot_count * moments.has_scales
        self.row = Row(k, 4 + slot_count + scale_count + len(rule.counters), TILE, by_task)
        words = iter(self.row.words)

        self.weight = k.array_at(next(words), variant.weight, is_aligned)
        self.grad = k.array_at(next(words), variant.grad, is_aligned)
        self.master = k.array_at(next(words), variant.masters.dtype or _F32, is_aligned)
        self.seed = k.array_at(next(words), torch.int32)
        self.slots = [k.array_at(next(words), moments.dtype, is_aligned) for _ in rule.slots]
        scale_type = torch.bfloat16 if isinstance(moments, Blocks) else _F32
        self.scales = [k.array_at(next(words), scale_type) for _ in range(scale_count)]
        self.counters = [k.array_at(each, _F32) for each in words]
        self.hyper = [k.argument("hyper", _F32)[at] for at in range(variant.hyper_count)]

    def numbers(self, argument: str, count: int) -> list[Floats]:
        """The parameter's share of an argument that has `count` numbers for each row."""
        return [self.k.argument(argument, _F32)[self.row.index * count + at] for at in range(count)]

    def findings(self) -> list[Floats]:
        return self.numbers("by_tensor", self.variant.findings)


class _Tile(_Parameter):
    """A task's share of a parameter, loaded and decoded. With `Blocks`, each row is a block."""

    def __init__(self, k: Emitter, variant: Variant) -> None:
        super().__init__(k, variant, by_task=True)
        moments, masters = variant.moments, variant.masters
        start, count = self.row.extent(variant.is_aligned)
        if isinstance(moments, Blocks):
            blocks, size, per_byte = TILE // moments.size, moments.size, moments.codes_per_byte
            self.span = k.span(start, count, [blocks, size])
            self._scales = k.span(start // size, count.ceil_divide(size), [blocks, 1])
            byte_count = count // per_byte if variant.is_aligned else count.ceil_divide(per_byte)
            self._codes = k.span(start // per_byte, byte_count, [blocks, size // per_byte])
        else:
            self.span = k.span(start, count, [TILE])

        master = self.master[self.span] if masters.dtype else None
        self.value = masters.decode(self.weight[self.span], master, variant.weight)
        self.moments = moments.decode(variant.rule, [*map(self._load_slot, range(len(self.slots)))])
        self.counts = [each[0] for each in self.counters]
        self.settings = Settings._make(self.numbers("settings", len(Settings._fields)))
        self.rate = k.argument("rate", _F32)[0]
        self.kept_grad = self.grad[self.span] * k.argument("kept", _F32)[self.row.position]
        passing = self.kept_grad * k.argument("passing", _F32)[self.row.position]
        self.gradient = conditioned(passing, self.value, self.settings)

    def stepped(self, rate: Floats) -> tuple[Floats, list[Floats]]:
        """The new weight and slots."""
        value, slots = self.variant.rule.step(
            self.value, self.gradient, rate, self.moments, self.counts, self.hyper, self.settings
        )
        return value, list(map(self.masked, slots))

    def masked(self, x: Floats) -> Floats:
        return x.where(self.span.mask, 0.0)

    def _load_slot(self, at: int) -> Stored:
        moments = self.variant.moments
        if not isinstance(moments, Blocks):
            return Stored(self.slots[at][self.span], self.scales[at][0] if self.scales else None)
        codes = self.slots[at][self._codes]
        if moments.codes_per_byte == 2:
            codes = self.k.let(Ints, f"tl.interleave({codes & 15}, {codes >> 4})")
        return Stored(codes, self.scales[at][self._scales])

    def store_slots(self, stored: Sequence[Stored]) -> None:
        moments = self.variant.moments
        for at, (values, scale) in enumerate(stored):
            if not isinstance(moments, Blocks):
                self.slots[at][self.span] = values
                continue
            if moments.codes_per_byte == 2:
                pairs = f"tl.reshape({values}, ({TILE // moments.size}, {moments.size // 2}, 2))"
                values = self.k.let(Ints, f"tl.sum({pairs} << (tl.arange(0, 2) * 4), 2)")
            self.slots[at][self._codes] = values
            self.scales[at][self._scales] = scale


def _update_tile(k: Emitter, variant: Variant) -> None:
    tile = _Tile(k, variant)
    rate, findings = tile.rate, tile.findings()
    if variant.rule.has_trust_ratio:
        norms = norm_from(findings[:SUMS]), norm_from(findings[SUMS:])
        rate = rate * trust_ratio(norms, tile.settings)
    value, slots = tile.stepped(rate)

    span = tile.span
    noise = (
        Noise.of(tile.seed[0], span.start.int() + span.offsets) if variant.has_seed else NO_NOISE
    )
    tile.store_slots(variant.moments.encode(variant.rule, slots, noise, findings))
    tile.weight[span], master = variant.masters.encode(value, variant.weight, noise)
    if master is not None:
        tile.master[span] = master
    if variant.rewrites_grad:
        tile.grad[span] = tile.kept_grad


def _advance_state(k: Emitter, variant: Variant) -> None:
    parameter = _Parameter(k, variant, by_task=False)
    counts = [each[0] for each in parameter.counters]
    seed = parameter.seed[0] if variant.has_seed else None
    # Every thread reads these, and one of them writes.
    k.barrier()
    advanced = variant.rule.advance(counts, parameter.hyper)
    for counter, count in zip(parameter.counters, advanced, strict=True):
        counter[0] = count
    if seed is not None:
        parameter.seed[0] = next_seed(seed)
    if isinstance(variant.moments, ScaledHalf):
        for scale, peak in zip(parameter.scales, parameter.findings(), strict=True):
            scale[0] = variant.moments.scale_for(peak)


def _survey_tile(k: Emitter, variant: Variant) -> None:
    """Finds the squares of the weight and of its direction, or else each slot's finite peak."""
    tile = _Tile(k, variant)
    if variant.rule.has_trust_ratio:
        direction = variant.rule.direction(
            tile.value, tile.gradient, tile.moments, tile.counts, tile.hyper, tile.settings
        )
        findings = sums_of_squares(tile.value) + sums_of_squares(tile.masked(direction))
    else:
        sizes = [each.abs() for each in tile.stepped(tile.rate)[1]]
        findings = [each.where(each < math.inf, 0.0).max() for each in sizes]
    tile.row.report(findings)


def _gather_survey(k: Emitter, variant: Variant) -> None:
    row, count = _Parameter(k, variant, by_task=False).row, variant.findings
    for at, finding in enumerate(row.gathered(count, as_peaks=not variant.rule.has_trust_ratio)):
        k.argument("by_tensor", _F32)[row.index * count + at] = finding
