"""Kernels on arrays of int64 ids."""

from __future__ import annotations

from typing import NamedTuple

import torch

from oarlock.kernels.native.emitter import Emitter, Variable
from oarlock.kernels.native.jit import compiled
from oarlock.kernels.native.launcher import IMMEDIATE, Runner, words
from oarlock.kernels.native.tables import CHUNK

_NONE = -1


class Range(NamedTuple):
    ids: int
    id_count: int
    limit: int
    exempt: int
    verdict: int


def check_range(k: Emitter) -> None:
    """Sets the verdict if an id is not from 0 up to the limit, nor the exempt one."""
    job = k.record(Range, k.arguments)
    with k.each(0, job.id_count) as at:
        id_ = k.word(job.ids, at)
        id_ = k.integer(0).where(id_.eq(job.exempt), id_)
        with k.when(k.builder.or_(id_ < 0, job.limit <= id_)):
            k.set_word(job.verdict, 0, k.integer(1))


class _Sums(NamedTuple):
    id_count: int
    table_rows: int
    width: int
    rows_per_task: int
    ids: int
    rows: int
    table: int
    first: int  # For each id, the first row that has it.
    following: int  # For each row, the next with its id.


def sum_by_id(
    rows: torch.Tensor, ids: torch.Tensor, table: torch.Tensor, runner: Runner = IMMEDIATE
) -> None:
    """Fills each row of `table` with the sum, in order, of the `rows` that have its id.

    All three are contiguous, and every id is in range.
    """
    count, width = table.shape
    links = [runner.empty([size], torch.int64) for size in (count, ids.numel())]
    per_task = max(CHUNK // width, 1)
    addresses = map(runner.address, (ids, rows, table, *links))
    job = words(*_Sums(ids.numel(), count, width, per_task, *addresses))
    runner.launch(compiled(_link), job, tasks=1, writes=links)
    runner.launch(
        compiled(_sum_rows, rows.dtype, table.dtype),
        job,
        tasks=-(-count // per_task),
        elements=rows.numel() + table.numel(),
        writes=[table],
    )


def _link(k: Emitter) -> None:
    job = k.record(_Sums, k.arguments)
    with k.each(0, job.table_rows) as at:
        k.set_word(job.first, at, k.integer(_NONE))
    with k.each(0, job.id_count) as done:
        row = job.id_count - 1 - done
        k.set_word(job.following, row, k.word(job.first, k.word(job.ids, row)))
        k.set_word(job.first, k.word(job.ids, row), row)


def _sum_rows(k: Emitter, source: torch.dtype, result: torch.dtype) -> None:
    job = k.record(_Sums, k.arguments)
    start = k.task * job.rows_per_task
    with k.each(start, job.table_rows.minimum(start + job.rows_per_task)) as id_:
        first = k.word(job.first, id_)
        for span in k.spans(k.integer(0), job.width):
            total, row = Variable(k.floats(0)), Variable(first)
            with k.loop(lambda row=row: k.integer(_NONE) < row.get()):  # type: ignore[misc]
                term = k.load(job.rows + row.get() * job.width * source.itemsize, source, span)
                total.set(total.get() + term)
                row.set(k.word(job.following, row.get()))
            k.store(job.table + id_ * job.width * result.itemsize, result, span, total.get())
