"""Kernels on arrays of int64 ids."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from oarlock.backends.cpu.native.emitter import Emitter, Variable
from oarlock.backends.cpu.native.jit import compiled
from oarlock.backends.cpu.native.launcher import IMMEDIATE, Runner, words
from oarlock.backends.cpu.native.tables import CHUNK

_NONE = -1
_IDS_AHEAD, _ROW_BYTES_AHEAD = 8, 128


class Range(NamedTuple):
    ids: int
    id_count: int
    limit: int
    exempt: int
    verdict: int


def check_range(k: Emitter, dtype: torch.dtype) -> None:
    """Sets the verdict if an id is not from 0 up to the limit, nor the exempt one."""
    job = k.record(Range, k.arguments)
    with k.each(0, job.id_count) as at:
        id_ = k.word(job.ids, at, dtype)
        id_ = k.integer(0).where(id_.eq(job.exempt), id_)
        with k.when(k.builder.or_(id_ < 0, job.limit <= id_)):
            k.set_word(job.verdict, 0, k.integer(1))


class _Links(NamedTuple):
    id_count: int
    table_rows: int
    ids: int
    first: int  # For each id, the first row that has it.
    following: int  # For each row, the next with its id.


class _Runs(NamedTuple):
    id_count: int
    position_bits: int
    keys: int  # The distinct ids are written over them.
    first: int
    following: int
    distinct_count: int


class _Sums(NamedTuple):
    table_rows: int
    width: int
    rows_per_task: int
    rows: int
    table: int
    first: int
    following: int


def sum_by_id(
    rows: torch.Tensor, ids: torch.Tensor, table: torch.Tensor, runner: Runner = IMMEDIATE
) -> None:
    """Fills each row of `table` with the sum, in order, of the `rows` that have its id.

    All three are contiguous, and every id is in range, or is -1 to leave its row out.
    """
    links = [runner.empty([size], torch.int64) for size in (len(table), ids.numel())]
    job = _Links(ids.numel(), len(table), *map(runner.address, (ids, *links)))
    runner.launch(compiled(_link), words(*job), tasks=1, writes=links)
    _sum_linked(rows, table, job.first, job.following, runner)


def sums_of_distinct(rows: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each id once, in order, and the float32 sum of its `rows`.

    Sorting numbers is several times quicker than sorting indices, so each id carries its position
    in its low bits. The caller checks that both fit in int64.
    """
    bits = len(ids).bit_length()
    keys = ids.numpy() << bits
    keys |= np.arange(len(ids))
    keys.sort()
    first, following, count = (np.empty(size, np.int64) for size in (len(ids), len(ids), 1))
    job = _Runs(len(ids), bits, *(each.ctypes.data for each in (keys, first, following, count)))
    IMMEDIATE.launch(compiled(_link_runs), words(*job), tasks=1)
    sums = rows.new_empty((count.item(), rows.size(1)), dtype=torch.float32)
    _sum_linked(rows, sums, job.first, job.following, IMMEDIATE)
    return torch.from_numpy(keys[: len(sums)]), sums


def _sum_linked(
    rows: torch.Tensor, table: torch.Tensor, first: int, following: int, runner: Runner
) -> None:
    count, width = table.shape
    per_task = max(CHUNK // width, 1)
    source, target = map(runner.address, (rows, table))
    job = _Sums(count, width, per_task, source, target, first, following)
    runner.launch(
        compiled(_sum_rows, rows.dtype, table.dtype),
        words(*job),
        tasks=-(-count // per_task),
        elements=rows.numel() + table.numel(),
        writes=[table],
    )


def _link(k: Emitter) -> None:
    job = k.record(_Links, k.arguments)
    with k.each(0, job.table_rows) as at:
        k.set_word(job.first, at, k.integer(_NONE))
    with k.each(0, job.id_count) as done:
        row = job.id_count - 1 - done
        id_ = k.word(job.ids, row)
        with k.when(k.integer(_NONE) < id_):
            k.set_word(job.following, row, k.word(job.first, id_))
            k.set_word(job.first, id_, row)


def _link_runs(k: Emitter) -> None:
    job = k.record(_Runs, k.arguments)
    count, last_id, last_row = (Variable(k.integer(each)) for each in (0, _NONE, _NONE))
    with k.each(0, job.id_count) as at:
        key = k.word(job.keys, at)
        id_ = key >> job.position_bits
        row = key - (id_ << job.position_bits)
        k.set_word(job.following, row, k.integer(_NONE))
        with k.when(last_id.get().eq(id_)):
            k.set_word(job.following, last_row.get(), row)
        with k.when(last_id.get() < id_):
            k.set_word(job.keys, count.get(), id_)
            k.set_word(job.first, count.get(), row)
            count.set(count.get() + 1)
        last_id.set(id_)
        last_row.set(row)
    k.set_word(job.distinct_count, 0, count.get())


def _sum_rows(k: Emitter, source: torch.dtype, result: torch.dtype) -> None:
    job = k.record(_Sums, k.arguments)
    start = k.task * job.rows_per_task
    with k.each(start, job.table_rows.minimum(start + job.rows_per_task)) as id_:
        first = k.word(job.first, id_)
        ahead = k.word(job.first, (id_ + _IDS_AHEAD).minimum(job.table_rows - 1))
        k.prefetch(job.rows + ahead * job.width * source.itemsize, _ROW_BYTES_AHEAD)
        for span in k.spans(k.integer(0), job.width):
            total, row = Variable(k.floats(0)), Variable(first)
            with k.loop(lambda row=row: k.integer(_NONE) < row.get()):  # type: ignore[misc]
                term = k.load(job.rows + row.get() * job.width * source.itemsize, source, span)
                total.set(total.get() + term)
                row.set(k.word(job.following, row.get()))
            k.store(job.table + id_ * job.width * result.itemsize, result, span, total.get())
