"""Native `update`: a kernel is generated for each pairing of a rule with storage formats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from oarlock.kernels.native.emitter import WORD, Emitter
from oarlock.kernels.native.jit import compiled
from oarlock.kernels.native.launcher import launch, words
from oarlock.kernels.native.tables import Row, Table
from oarlock.kernels.native.values import Floats, Int
from oarlock.kernels.rules import Rule, Settings
from oarlock.kernels.step import Step, Target

_F32 = torch.float32


class _Storage(NamedTuple):
    weight: torch.dtype
    grad: torch.dtype
    has_master: bool


class _Entry(NamedTuple):
    """The start of a table row. Its settings follow, then its slots' and counters' addresses."""

    weight: int
    grad: int
    master: int
    kept_factor: float
    passing_factor: float


def update(step: Step, targets: Sequence[Target]) -> None:
    # These tensors are in host memory, so reading them waits for nothing.
    if step.skip is not None and step.skip.item():
        return
    rule, rewrites_grad = step.rule, step.kept_factors is not None
    kept = None if step.kept_factors is None else step.kept_factors.tolist()
    passing = None if step.passing_factors is None else step.passing_factors.tolist()
    layout = "qqqdd" + "d" * len(Settings._fields) + "q" * len(rule.slots + rule.counters)

    tables: defaultdict[tuple[torch.dtype, torch.dtype, bool], Table]
    tables = defaultdict(lambda: Table(layout))
    written = []
    for position, weight, grad, master, slots, counters, settings in targets:
        row = (
            weight.data_ptr(),
            grad.data_ptr(),
            0 if master is None else master.data_ptr(),
            1.0 if kept is None else kept[position],
            1.0 if passing is None else passing[position],
            *settings,
            *[each.data_ptr() for each in (*slots, *counters)],
        )
        tables[weight.dtype, grad.dtype, master is not None].add(weight.numel(), row)
        written += [weight, *slots, *counters]
        if master is not None:
            written.append(master)
        if rewrites_grad:
            written.append(grad)

    shared = words(step.rate.item(), *map(float, step.hyper), layout="d")
    # All code is built before any runs, so a failure to build leaves no parameter updated.
    sweeps = [
        compiled(_update_chunk, rule, len(step.hyper), _Storage(*storage), rewrites_grad)
        for storage in tables
    ]
    advance = compiled(_advance_counters, rule, len(step.hyper)) if rule.counters else None
    for sweep, table in zip(sweeps, tables.values(), strict=True):
        arguments = shared + bytes(table)
        launch(sweep, arguments, tasks=table.tasks, elements=table.elements, writes=written)
        if advance is not None:
            launch(advance, arguments, tasks=len(table))


def _shared(k: Emitter, hyper_count: int) -> tuple[Floats, list[Floats], Int]:
    """The rate, the hyperparameters and the table's address."""
    rate, *hyper = (k.number(k.arguments, index) for index in range(1 + hyper_count))
    return rate, hyper, k.arguments + (1 + hyper_count) * WORD


def _state_addresses(k: Emitter, rule: Rule, row: Row) -> tuple[list[Int], list[Int]]:
    first = len(_Entry._fields) + len(Settings._fields)
    state = [k.word(row.words, first + index) for index in range(len(rule.slots + rule.counters))]
    return state[: len(rule.slots)], state[len(rule.slots) :]


def _update_chunk(
    k: Emitter, rule: Rule, hyper_count: int, storage: _Storage, rewrites_grad: bool
) -> None:
    rate, hyper, table = _shared(k, hyper_count)
    row = Row.of_task(k, table)
    entry = k.record(_Entry, row.words)
    settings = k.record(Settings, row.words + len(entry) * WORD)
    slot_arrays, counter_arrays = _state_addresses(k, rule, row)
    counters = [k.element(array, _F32) for array in counter_arrays]

    for span in k.spans(*row.chunk(k.task)):
        weight = k.stream(entry.weight, storage.weight, span)
        if storage.has_master:
            master = k.stream(entry.master, _F32, span)
            weight = master.where(k.rounded(master, storage.weight).eq(weight), weight)
        grad = k.stream(entry.grad, storage.grad, span) * entry.kept_factor
        slots = [k.stream(array, _F32, span) for array in slot_arrays]

        weight, new_slots = rule.step(
            weight, grad * entry.passing_factor, rate, slots, counters, hyper, settings
        )

        if rewrites_grad:
            k.store(entry.grad, storage.grad, span, grad)
        for array, slot in zip(slot_arrays, new_slots, strict=True):
            k.store(array, _F32, span, slot)
        if storage.has_master:
            k.store(entry.master, _F32, span, weight)
        k.store(entry.weight, storage.weight, span, weight)


def _advance_counters(k: Emitter, rule: Rule, hyper_count: int) -> None:
    _, hyper, table = _shared(k, hyper_count)
    _, arrays = _state_addresses(k, rule, Row.at(k, table, k.task))
    advanced = rule.advance([k.element(array, _F32) for array in arrays], hyper)
    for array, counter in zip(arrays, advanced, strict=True):
        k.set_element(array, _F32, 0, counter)
