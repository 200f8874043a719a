"""Transposes tiles of matrices in registers, which is many times quicker than gathering."""

from __future__ import annotations

from typing import NamedTuple

import torch
from llvmlite import ir

from oarlock.backends.cpu.kernels.sweep import SUMS_STRIDE
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.emitter import WORD, Emitter, Span
from oarlock.backends.cpu.native.llvm import I32
from oarlock.backends.cpu.native.values import Floats

SQUARE = 8
MOST_ROWS = 64


class Job(NamedTuple):
    """A column's elements are consecutive. The formula's arguments follow."""

    address: int
    batches: int  # The address of their offsets.
    column_stride: int
    rows: int
    columns: int
    tile_rows: int
    tile_columns: int
    finish: int
    workspace: int
    ahead: int  # The bytes from one tile's source to the next's.
    # The formula's first `Stream`, if it has one.
    target: int = 0
    target_row_stride: int = 0
    target_column_stride: int = 0


def transpose_tile(k: Emitter, dtype: torch.dtype) -> None:
    """A square at a ragged edge overlaps the one before, so the sums have a margin."""
    k.lanes, job = SQUARE, k.record(Job, k.arguments)
    _, sums = workspace.claim(k, job.workspace, (SQUARE + 1) * SUMS_STRIDE, MOST_ROWS * SUMS_STRIDE)
    across, down = job.columns.ceil_divide(job.tile_columns), job.rows.ceil_divide(job.tile_rows)
    layer, left = k.task // across, k.task % across * job.tile_columns
    batch, top = layer // down, layer % down * job.tile_rows
    bottom = job.rows.minimum(top + job.tile_rows)
    right = job.columns.minimum(left + job.tile_columns)
    matrix, first = job.address + k.word(job.batches, batch), batch * job.rows
    with k.each(left, right, SQUARE) as column, k.each(top, bottom, SQUARE) as row:
        column, row = column.minimum(job.columns - SQUARE), row.minimum(job.rows - SQUARE)
        starts = [matrix + (column + at) * job.column_stride for at in range(SQUARE)]
        # Both sides are too many short runs for the hardware's prefetcher.
        corner = job.target + (first + row) * job.target_row_stride
        for at, start in enumerate(starts):
            k.prefetch(start + row * dtype.itemsize + job.ahead, 1)
            k.prefetch(corner + at * job.target_row_stride + column * job.target_column_stride, 1)
        for at, vector in enumerate(transposed([k.load(x, dtype, Span(row)) for x in starts])):
            target = sums + (row - top + at) * SUMS_STRIDE
            k.store(target, torch.float32, Span(column - left), vector)
    formula = k.arguments + len(job) * WORD
    k.call(job.finish, formula, first + top, first + bottom, left, right, layer, sums)


def transposed(rows: list[Floats]) -> list[Floats]:
    """A square of vectors. Each round swaps blocks of one size, which costs one shuffle a row."""
    count, builder = len(rows), rows[0].builder

    def mixed(first: Floats, second: Floats, lanes: list[int]) -> Floats:
        mask = ir.VectorType(I32, count)(lanes)
        return Floats(builder, builder.shuffle_vector(first.value, second.value, mask))

    for size in (1 << bit for bit in range(count.bit_length() - 1)):
        low = [count + n - size if n & size else n for n in range(count)]
        high = [count + n if n & size else n + size for n in range(count)]
        rows = [
            mixed(rows[at & ~size], rows[at | size], high if at & size else low)
            for at in range(count)
        ]
    return rows
