"""The matrix product. A task sums one tile of the result, and hands it to a formula.

An operand is an address with three lists of offsets: by batch, by row or column, and by depth. So
every transposition is the same code, and so is a convolution, whose rows are windows of an image.

The inner loop works on 32-bit words. A word is a float32, or two bfloat16 numbers that are next to
each other in depth if the CPU can multiply such pairs.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.kernels.fetching import Queue, take_turn
from oarlock.backends.cpu.kernels.sweep import SUMS_STRIDE
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.emitter import WORD, Emitter, Span, Variable
from oarlock.backends.cpu.native.values import Floats, Int

_F32 = torch.float32
# A tile's sums and its share of the left operand stay in the second-level cache.
MOST_ROWS, MOST_COLUMNS, MOST_WORDS = 288, 256, 320
_WIDEST_PANEL = 64
_MULTIPLY_ADDS_PER_TRIP = 96  # Enough that the inner loop's own counting costs next to nothing.
LINE_BYTES = (MOST_WORDS + 16) * 4  # What one row or column of a block takes once it is packed.


class Registers(NamedTuple):
    """The block of sums that the inner loop keeps in registers."""

    rows: int
    vectors: int
    lanes: int
    is_paired: bool

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Job(NamedTuple):
    """The left and right `Operand` follow it, then each `Stream`, and the formula's arguments."""

    rows: int
    columns: int
    depth: int
    tile_rows: int
    tile_columns: int
    block_depth: int
    block_rows: int
    panel_columns: int
    per_word: int
    line_bytes: int  # What a column of one block of depth takes in a panel.
    workspace: int
    multiply: int = 0
    finish: int = 0
    # Where `multiply` finds the left operand's words once they are packed.
    packed_rows: int = 0
    packed_depths: int = 0
    streams: int = 0


class Operand(NamedTuple):
    """`batches`, `lines` and `depths` are the addresses of its lists of offsets."""

    address: int
    batches: int = 0
    lines: int = 0
    depths: int = 0
    pack: int = 0  # The routine that makes its words. With none, they are read where they are.


class Stream(NamedTuple):
    """A large matrix that the formula goes through."""

    address: int
    row_stride: int
    column_stride: int


def sum_tile(k: Emitter) -> None:
    """The kernel: packs and multiplies one block of depth after another, then calls `finish`."""
    job = k.record(Job, k.arguments)
    left = k.record(Operand, k.arguments + len(job) * WORD)
    right = k.record(Operand, k.arguments + (len(job) + len(left)) * WORD)
    streams, stream_bytes = (
        k.arguments + (len(job) + 2 * len(left)) * WORD,
        len(Stream._fields) * WORD,
    )
    sums, packed, own_panels = workspace.claim(
        k,
        job.workspace,
        MOST_ROWS * SUMS_STRIDE,
        MOST_ROWS * LINE_BYTES,
        (MOST_COLUMNS + _WIDEST_PANEL) * LINE_BYTES,
    )

    across, down = job.columns.ceil_divide(job.tile_columns), job.rows.ceil_divide(job.tile_rows)
    layer, column = k.task // across, k.task % across * job.tile_columns
    batch, row = layer // down, layer % down * job.tile_rows
    rows = job.tile_rows.minimum(job.rows - row)
    columns = job.tile_columns.minimum(job.columns - column)

    first_row = batch * job.rows + row
    queue = Queue(k, rows.ceil_divide(job.block_rows) * columns.ceil_divide(job.panel_columns))

    with k.each(0, job.depth, job.block_depth) as start:
        depth = job.block_depth.minimum(job.depth - start)
        with k.when(job.depth <= start + depth), k.each(0, job.streams) as at:
            stream = k.record(Stream, streams + at * stream_bytes)
            first, step = stream.address + first_row * stream.row_stride, stream.column_stride
            queue.add(first + column * step, rows, columns * step, stream.row_stride)

        def share(of: Any, line: Int, lines: Int) -> tuple[Int, ...]:
            address = of.address + k.word(of.batches, batch)
            return address, of.lines + line * WORD, lines, of.depths + start * WORD, depth

        # The left operand is read many times, so it comes last and is the likelier to stay cached.
        with k.when(k.integer(0) < right.pack):
            k.call(right.pack, *share(right, column, columns), own_panels, job.line_bytes)
        panels = _packed_ahead(job, right.address, start, column).where(
            right.pack.eq(0), own_panels
        )
        address, row_list, *_ = own = share(left, row, rows)
        with k.when(k.integer(0) < left.pack):
            k.call(left.pack, *own, packed, LINE_BYTES)
        in_place = address, row_list, left.depths + start // job.per_word * WORD
        elsewhere = packed, job.packed_rows, job.packed_depths
        words = [a.where(left.pack.eq(0), b) for a, b in zip(in_place, elsewhere, strict=True)]
        sizes = rows, depth.ceil_divide(job.per_word)
        with k.each(0, columns, job.panel_columns) as at:
            places = panels + at * job.line_bytes, sums + at * 4
            k.call(job.multiply, *words, *sizes, *places, queue.address + start.minimum(1))
    formula = streams + job.streams * stream_bytes
    k.call(job.finish, formula, first_row, first_row + rows, column, column + columns, layer, sums)


def pack_ahead(k: Emitter) -> None:
    """A kernel that packs all of a right operand. It has the job of `sum_tile`, whose left operand
    is only the address to write to."""
    job = k.record(Job, k.arguments)
    target = k.record(Operand, k.arguments + len(job) * WORD)
    right = k.record(Operand, k.arguments + (len(job) + len(target)) * WORD)
    across = job.columns.ceil_divide(job.tile_columns)
    start, column = k.task // across * job.block_depth, k.task % across * job.tile_columns
    lines = right.lines + column * WORD, job.tile_columns.minimum(job.columns - column)
    depths = right.depths + start * WORD, job.block_depth.minimum(job.depth - start)
    panels = _packed_ahead(job, target.address, start, column)
    k.call(right.pack, right.address, *lines, *depths, panels, job.line_bytes)


def _packed_ahead(job: Any, address: Int, depth: Int, column: Int) -> Int:
    width = job.columns.ceil_divide(job.panel_columns) * job.panel_columns
    return address + (depth // job.block_depth * width + column) * job.line_bytes


def untagged(word: Int) -> tuple[Int, Int]:
    """A routine has eight parameters. So the last holds the address of a `Queue`, and in its lowest
    bit whether an earlier block of depth has left sums."""
    return word & -2, word & 1


def multiply(k: Emitter, registers: Registers) -> None:
    """A routine: some rows of the left operand, times one panel of the right."""
    left, row_list, depth_list, rows, depth, panel, sums, tagged = k.parameters
    queue, depth_before = untagged(tagged)
    k.lanes, accumulate = registers.lanes, Floats.multiply_add
    if registers.is_paired:
        accumulate = Floats.dot_add  # type: ignore[assignment]
    spans = [Span(k.integer(at * k.lanes)) for at in range(registers.vectors)]
    cells = list(itertools.product(range(registers.rows), range(registers.vectors)))

    with k.each(0, rows, registers.rows) as first:
        take_turn(k, queue)
        # Past the last row, it is repeated. Nothing reads those sums.
        listed = [(first + at).minimum(rows - 1) for at in range(registers.rows)]
        starts = [left + k.word(row_list, each) for each in listed]
        totals = {cell: Variable(k.floats(0)) for cell in cells}
        for step in k.unrolled(depth, _MULTIPLY_ADDS_PER_TRIP // len(cells)):
            offset, line = k.word(depth_list, step), panel + step * (registers.columns * 4)
            vectors = [k.load(line, _F32, span) for span in spans]
            for row, start in enumerate(starts):
                factor = k.element(start + offset, _F32)
                for at, vector in enumerate(vectors):
                    totals[row, at].set(accumulate(vector, factor, totals[row, at].get()))
        block = sums + first * SUMS_STRIDE
        places = {(row, at): (block + row * SUMS_STRIDE, _F32, spans[at]) for row, at in cells}
        with k.when(k.integer(0) < depth_before):
            for cell, total in totals.items():
                total.set(total.get() + k.load(*places[cell]))
        for cell, total in totals.items():
            k.store(*places[cell], total.get())
