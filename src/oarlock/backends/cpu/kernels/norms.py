"""Native `l2_norms`. Squares are summed in float64, by chunk and then in the chunks' order."""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.native.emitter import WORD, Emitter, Variable
from oarlock.backends.cpu.native.jit import compiled
from oarlock.backends.cpu.native.launcher import IMMEDIATE, Runner, words
from oarlock.backends.cpu.native.tables import Row, Table
from oarlock.backends.cpu.native.values import Floats


class _Job(NamedTuple):
    chunk_sums: int
    norms: int


class _Entry(NamedTuple):
    data: int
    position: int


def l2_norms(tensors: Sequence[torch.Tensor], runner: Runner = IMMEDIATE) -> torch.Tensor:
    tables: defaultdict[torch.dtype, Table] = defaultdict(lambda: Table("qq"))
    address = runner.address
    for position, tensor in enumerate(tensors):
        tables[tensor.dtype].add(tensor.numel(), (address(tensor), position))
    norms = runner.empty([len(tensors)], torch.float32)
    for dtype, table in tables.items():
        # A tensor of one chunk needs no second kernel to add its chunks up.
        is_direct = table.tasks == len(table) and not table.has_empty
        sums = norms if is_direct else runner.empty([table.tasks + 1], torch.float64)
        arguments = words(address(sums), address(norms)) + bytes(table)
        summing = compiled(_sum_chunk, dtype, is_direct)
        runner.launch(summing, arguments, tasks=table.tasks, elements=table.elements, writes=[sums])
        if not is_direct:
            runner.launch(compiled(_finish_tensor), arguments, tasks=len(table), writes=[norms])
    return norms


def _sum_chunk(k: Emitter, dtype: torch.dtype, is_direct: bool) -> None:
    job = k.record(_Job, k.arguments)
    row = Row.of_task(k, k.arguments + len(job) * WORD)
    entry = k.record(_Entry, row.words)
    total = Variable(k.floats(0).double())
    for span in k.spans(*row.chunk(k.task)):
        x = k.stream(entry.data, dtype, span).double()
        total.set(x.multiply_add(x, total.get()))
    if is_direct:
        _store_norm(k, job, row, total.get().across(operator.add))
    else:
        k.set_element(job.chunk_sums, torch.float64, k.task, total.get().across(operator.add))


def _finish_tensor(k: Emitter) -> None:
    job = k.record(_Job, k.arguments)
    row = Row.at(k, k.arguments + len(job) * WORD, k.task)
    total = Variable(k.floats(0).double())
    with k.each(row.first_task, row.end_task) as task:
        total.set(total.get() + k.element(job.chunk_sums, torch.float64, task))
    _store_norm(k, job, row, total.get())


def _store_norm(k: Emitter, job: Any, row: Row, squares: Floats) -> None:
    norm = squares.sqrt()
    capped = norm.clamp(norm.full_like(0), norm.full_like(torch.finfo(torch.float32).max))
    position = k.record(_Entry, row.words).position
    k.set_element(
        job.norms, torch.float32, position, norm.where(norm.eq(math.inf), capped).single()
    )
