"""What the host tells the update's kernels, and how they read it."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.native.emitter import WORD, Emitter, Variable
from oarlock.backends.cpu.native.tables import Row
from oarlock.backends.cpu.native.values import Floats, Int
from oarlock.kernels.master_formats import MASTER_FORMATS, MasterFormat
from oarlock.kernels.moment_formats import MOMENT_FORMATS, MomentFormat
from oarlock.kernels.rules import Rule, Settings


class Walk(enum.IntEnum):
    """How a kernel goes through a parameter."""

    DENSE = enum.auto()
    SPREAD = enum.auto()  # Every element, with zeros for the rows that a sparse gradient lacks.
    ROWS = enum.auto()  # The listed rows alone.


class Variant(NamedTuple):
    """Everything that changes a kernel's code."""

    rule: Rule
    hyper_count: int
    rewrites_grad: bool
    weight: torch.dtype
    grad: torch.dtype
    moment_dtype: str
    master_weights: str
    is_conditioned: bool
    walk: Walk

    @property
    def moments(self) -> MomentFormat:
        return MOMENT_FORMATS[self.moment_dtype]

    @property
    def masters(self) -> MasterFormat:
        return MASTER_FORMATS[self.master_weights]

    @property
    def needs_noise(self) -> bool:
        return self.moments.needs_noise or self.masters.needs_noise

    @property
    def finding_count(self) -> int:
        """How many numbers about each whole tensor the update needs beforehand."""
        if self.rule.has_trust_ratio:
            return 2
        return len(self.rule.slots) if self.moments.needs_peaks else 0


class Entry(NamedTuple):
    """The start of a table row. Its settings follow, then the addresses of its counters, slots and
    scales. `rows`, `row_count` and `width` describe a sparse gradient."""

    weight: int
    grad: int
    master: int
    seed: int
    rows: int
    row_count: int
    width: int
    position: int


class Shared(NamedTuple):
    """The addresses that start a job. A factor's, the findings' or the flag's may be 0."""

    findings: int
    workspace: int
    rate: int
    kept_factors: int
    passing_factors: int
    skip: int


def row_layout(state_count: int) -> str:
    return "q" * len(Entry._fields) + "d" * len(Settings._fields) + "q" * state_count


@dataclass
class Job:
    """The arguments are `Shared`, the hyperparameters and the table."""

    variant: Variant
    findings: Int  # Of float64: `finding_count` for each task.
    workspace: Int
    rate: Floats
    kept_factor: Floats
    passing_factor: Floats
    hyper: list[Floats]
    row: Row
    entry: Any
    settings: Settings
    counters: list[Int]
    slots: list[Int]
    scales: list[Int]
    whole_scales: list[Floats]  # Read once, before any loop.

    @classmethod
    def read(cls, k: Emitter, variant: Variant, is_task_a_tensor: bool = False) -> Job:
        shared = k.record(Shared, k.arguments)
        hyper = [k.number(k.arguments, len(shared) + at) for at in range(variant.hyper_count)]
        table = k.arguments + (len(shared) + len(hyper)) * WORD
        row = Row.at(k, table, k.task) if is_task_a_tensor else Row.of_task(k, table)
        entry = k.record(Entry, row.words)
        settings = k.record(Settings, row.words + len(entry) * WORD)
        state, rule = [], variant.rule
        first = len(entry) + len(settings)
        has_scales = variant.moments.has_scales
        for count in (len(rule.counters), len(rule.slots), len(rule.slots) * has_scales):
            state.append([k.word(row.words, first + at) for at in range(count)])
            first += count
        counters, slots, scales = state
        whole = [k.element(each, torch.float32) for each in scales if variant.moments.needs_peaks]
        kept, passing = (
            _element_or(k, each, torch.float32, entry.position, k.floats(1))
            for each in (shared.kept_factors, shared.passing_factors)
        )
        rate = k.element(shared.rate, torch.float32)
        common = (variant, shared.findings, shared.workspace, rate, kept, passing)
        return cls(*common, hyper, row, entry, settings, counters, slots, scales, whole)

    def findings_of(self, task: Int) -> Int:
        return self.findings + task * (self.variant.finding_count * WORD)


def unless_skipped(k: Emitter, body: Callable[[Emitter, Variant], None], variant: Variant) -> None:
    """Emits `body` behind a test of the step's skip flag."""
    skip = _element_or(k, k.record(Shared, k.arguments).skip, torch.bool, 0, k.floats(0))
    with k.when(k.builder.extract_element(skip.eq(0), k.integer(0).value)):
        body(k, variant)


def _element_or(k: Emitter, array: Int, dtype: torch.dtype, at: Any, default: Floats) -> Floats:
    value = Variable(default)
    with k.when(k.integer(0) < array):
        element = k.element(array, dtype, at)
        value.set(element if dtype.is_floating_point else element.float())
    return value.get()
