"""Native softmax cross-entropy: one read of the logits forward, one read and one write backward."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.native.elementary import exp_of_negative
from oarlock.backends.cpu.native.emitter import Emitter, Variable
from oarlock.backends.cpu.native.jit import compiled
from oarlock.backends.cpu.native.launcher import launch, words
from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.backends.cpu.native.values import Floats, Int

_F32 = torch.float32


class _Job(NamedTuple):
    rows: int
    classes: int
    rows_per_task: int
    logits: int
    peak: int
    total: int
    label: int = 0
    seed: int = 0
    grad: int = 0


def row_statistics(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's maximum, and its sum of exp(logit - maximum)."""
    peak, total = (logits.new_empty(len(logits), dtype=_F32) for _ in range(2))
    _run(_statistics, logits, peak, total)
    return peak, total


def gradient(
    logits: torch.Tensor,
    label: torch.Tensor,
    peak: torch.Tensor,
    total: torch.Tensor,
    seed: torch.Tensor,
) -> torch.Tensor:
    """(softmax - one-hot label) x the row's seed. Every label must be a valid class."""
    logits = logits.contiguous()
    grad = torch.empty_like(logits)
    _run(_gradient, logits, peak, total, label.contiguous(), seed.float().contiguous(), grad)
    return grad


def _run(body: Callable[..., None], logits: torch.Tensor, *arrays: torch.Tensor) -> None:
    rows, classes = logits.shape
    rows_per_task = max(CHUNK // classes, 1)
    job = _Job(rows, classes, rows_per_task, *(each.data_ptr() for each in (logits, *arrays)))
    tasks = -(-rows // rows_per_task)
    launch(compiled(body, logits.dtype), words(*job), tasks=tasks, elements=logits.numel())


def _each_row(k: Emitter, job: Any) -> AbstractContextManager[Int]:
    first = k.task * job.rows_per_task
    return k.each(first, job.rows.minimum(first + job.rows_per_task))


def _statistics(k: Emitter, dtype: torch.dtype) -> None:
    job = k.record(_Job, k.arguments)
    with _each_row(k, job) as row:
        start = row * job.classes
        peaks, totals = Variable(k.floats(-math.inf)), Variable(k.floats(0))
        for span in k.spans(start, start + job.classes):
            peaks.set(peaks.get().maximum(k.load(job.logits, dtype, span, missing=-math.inf)))
        peak = peaks.get().across(Floats.maximum)
        for span in k.spans(start, start + job.classes):
            logits = k.load(job.logits, dtype, span, missing=-math.inf)
            totals.set(totals.get() + exp_of_negative(logits - peak))
        k.set_element(job.peak, _F32, row, peak)
        k.set_element(job.total, _F32, row, totals.get().across(operator.add))


def _gradient(k: Emitter, dtype: torch.dtype) -> None:
    job = k.record(_Job, k.arguments)
    with _each_row(k, job) as row:
        start = row * job.classes
        peak, total, seed = (k.element(each, _F32, row) for each in (job.peak, job.total, job.seed))
        share = seed / total
        for span in k.spans(start, start + job.classes):
            logits = k.load(job.logits, dtype, span)
            k.store(job.grad, dtype, span, exp_of_negative(logits - peak) * share)
        # The labelled class is written again, so that it is rounded after the subtraction.
        chosen = start + k.word(job.label, row)
        probability = exp_of_negative(k.element(job.logits, dtype, chosen) - peak) / total
        k.set_element(job.grad, dtype, chosen, (probability - 1) * seed)
