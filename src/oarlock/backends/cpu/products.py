"""Chooses how a matrix product is packed and tiled."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from oarlock.backends.cpu.jobs import Job, Tokens
from oarlock.backends.cpu.kernels import amx, packing, product
from oarlock.backends.cpu.kernels.fetching import MOST_RECTANGLES
from oarlock.backends.cpu.kernels.product import (
    LINE_BYTES,
    MOST_COLUMNS,
    MOST_ROWS,
    MOST_WORDS,
    Registers,
)
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.emitter import LANES
from oarlock.backends.cpu.native.jit import Kernel, compiled, routine
from oarlock.backends.cpu.tiling import Finish, Tiler, Tiles, even_part
from oarlock.fusion.launches import Call
from oarlock.fusion.memory import (
    Buffer,
    Declined,
    Walk,
    innermost,
    offset_of,
    offsets,
    rounded_up,
    walk_of,
)
from oarlock.fusion.terms import FLOATS
from oarlock.fusion.trace import Trace
from oarlock.kernels import host
from oarlock.kernels.host import multiplies_pairs

# The walks through the rows and the depths of a left operand that has been packed in rows.
_IN_ROWS = ((MOST_ROWS, LINE_BYTES),), ((MOST_WORDS, 4),)
# Rows that are further apart than this compete for the same cache sets.
_LONGEST_STRIDE_IN_PLACE = 2048
# Unless they are no multiple of this, and too few panels read them to repay packing.
_CONFLICTING_STRIDE, _MOST_READS_IN_PLACE = 1024, 4
# A smaller tile spends too long on packing, and a thread is not worth waking for less work.
_SMALLEST_TILE, _FEWEST_PRODUCTS_SHARED = 48, 1 << 18
# With more rows, tiles would pack the right operand again and again. Its copy must stay cached.
_FEWEST_ROWS_AHEAD, _MOST_PACKED_AHEAD = 2 * MOST_ROWS, 1 << 22


def uses_matrix_unit(dtype: torch.dtype) -> bool:
    return multiplies_pairs(dtype) and host.has_matrix_unit()


def word_type(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a product can read an operand without converting it."""
    return dtype if multiplies_pairs(dtype) else torch.float32


class Matrices(NamedTuple):
    """An operand. Its lines are the left one's rows, or the right one's columns."""

    buffer: Buffer
    offset: int
    dtype: torch.dtype
    batches: Walk
    lines: Walk
    depths: Walk

    def is_consecutive(self, walk: Walk) -> bool:
        return not walk or (len(walk) == 1 and walk[0][1] == self.dtype.itemsize)

    def piece(self, walk: Walk, most: int) -> int:
        """How many of the walk's elements, at most `most`, can always be loaded together."""
        run, stride = innermost(walk)
        if self.is_consecutive(walk):
            return most
        return math.gcd(run, most) if stride == self.dtype.itemsize else 1

    @property
    def can_be_packed(self) -> bool:
        return self.is_consecutive(self.lines) or self.is_consecutive(self.depths)

    def holds_words(self, per_word: int) -> bool:
        run, stride = innermost(self.depths)
        return (run % 2, stride) == (0, 2) if per_word == 2 else self.dtype is torch.float32


class _InnerLoop(NamedTuple):
    """Its routine, the one that packs the left operand if any, and the walks through the result."""

    multiply: int
    pack_left: int = 0
    packed_rows: Walk = ()
    packed_depths: Walk = ()


@dataclass
class Product(Tiler):
    """A `Producer`: `batches` products of [rows, depth] by [depth, columns]."""

    left: Matrices
    right: Matrices
    batches: int
    rows: int
    columns: int
    depth: int
    panels: Buffer | None = None  # The right operand, if it was packed ahead.

    @property
    def buffers(self) -> list[Buffer]:
        return [self.left.buffer, self.panels or self.right.buffer]

    @property
    def per_word(self) -> int:
        return 2 if multiplies_pairs(self.left.dtype) and self.right.dtype is self.left.dtype else 1

    @property
    def is_for_matrix_unit(self) -> bool:
        return self.per_word == 2 and uses_matrix_unit(self.left.dtype)

    @property
    def can_read_left(self) -> bool:
        left = self.left
        return self.is_for_matrix_unit or left.can_be_packed or left.holds_words(self.per_word)

    @property
    def is_shared(self) -> bool:
        return self.batches * self.rows * self.columns * self.depth >= _FEWEST_PRODUCTS_SHARED

    @property
    def cost(self) -> int:
        return self.batches * self.rows * self.columns * self.depth if self.is_shared else 0

    @functools.cached_property
    def block_depth(self) -> int:
        return even_part(self.depth, MOST_WORDS * self.per_word, 16 * self.per_word)

    @property
    def line_bytes(self) -> int:
        """The spare word keeps panels out of each other's cache sets."""
        return (self.block_depth // self.per_word + 1) * 4

    @property
    def is_worth_packing_ahead(self) -> bool:
        if self.right.batches or self.batches > 1:
            return False
        is_small = self.depth * self.columns <= _MOST_PACKED_AHEAD
        return self.right.buffer.is_constant or (is_small and self.rows > _FEWEST_ROWS_AHEAD)

    @functools.cached_property
    def registers(self) -> Registers:
        """The block that wastes the least on a ragged edge. A wider one loads less for its work."""
        if self.is_for_matrix_unit:
            return amx.REGISTERS
        lanes = host.register_lanes()
        # The sums, one depth of the panel and one factor must fit the 16 or 32 registers.
        shapes = [(6, 4), (8, 3), (8, 2), (8, 1)]
        if lanes < 16 and not host.is_arm():
            shapes = [(6, 2), (4, 3), (8, 1)]
        blocks = [Registers(*shape, lanes, self.per_word == 2) for shape in shapes]
        return min(blocks, key=lambda x: rounded_up(self.columns, x.columns) * _cost_of_loads(x))

    def tiles(self, has_whole_rows: bool) -> Tiles:
        """The largest that still give each thread a like share."""
        registers, threads = self.registers, torch.get_num_threads()
        # CPUs without AVX-512 have less cache, but a tall tile packs the right operand less often.
        is_tall = registers.lanes == 16 or (self.depth > self.block_depth and self.panels is None)
        most_rows = MOST_ROWS if is_tall else MOST_ROWS // 2
        unit = math.lcm(registers.columns, LANES)
        down = -(-self.rows // most_rows)
        across = 1 if has_whole_rows else -(-self.columns // (MOST_COLUMNS // unit * unit))
        while True:
            rows = rounded_up(-(-self.rows // down), registers.rows)
            columns = rounded_up(-(-self.columns // across), unit)
            tiles = Tiles(rows, columns, self.batches * -(-self.rows // rows))
            tasks = tiles.layers * -(-self.columns // columns)
            if not self.is_shared or tasks % threads == 0 or tasks >= 8 * threads:
                return tiles
            if not has_whole_rows and columns >= max(rows, 2 * unit):
                across += 1
            elif rows > _SMALLEST_TILE:
                down += 1
            else:
                return tiles

    def head(self, tiles: Tiles, finish: Finish, tokens: Tokens) -> tuple[Kernel, Sequence[int]]:
        loop = self._inner_loop_on_unit() if self.is_for_matrix_unit else self._inner_loop()
        streams = finish.streams[:MOST_RECTANGLES]
        job = self._job(tiles)._replace(
            multiply=loop.multiply, finish=finish.routine, streams=len(streams)
        )
        if loop.packed_rows:
            lists = (tokens.of_constant(offsets(x)) for x in (loop.packed_rows, loop.packed_depths))
            job = job._replace(packed_rows=next(lists), packed_depths=next(lists))
        left = self._described(self.left, loop.pack_left, tokens)
        right = product.Operand(tokens.of(self.panels)) if self.panels else self._right(tokens)
        return compiled(product.sum_tile), [*job, *left, *right, *itertools.chain(*streams)]

    def packed(self, t: Trace) -> torch.Tensor:
        """Traces the packing of the whole right operand."""
        blocks, tokens, width = -(-self.depth // self.block_depth), Tokens(), self.registers.columns
        words = blocks * rounded_up(self.columns, width) * self.line_bytes // 4
        panels, tiles = t.empty([words], torch.float32), Tiles(0, MOST_COLUMNS // width * width, 0)
        target = product.Operand(tokens.of(t.buffer(panels)))

        def job() -> Job:
            arguments = [*self._job(tiles), *target, *self._right(tokens)]
            tasks = blocks * -(-self.columns // tiles.columns)
            return tokens.job(compiled(product.pack_ahead), arguments, tasks, words)

        t.add(Call(job, [self.right.buffer], [t.buffer(panels)]))
        return panels

    def _job(self, tiles: Tiles) -> product.Job:
        sizes = self.rows, self.columns, self.depth, tiles.rows, tiles.columns, self.block_depth
        packing = self.registers.rows, self.registers.columns, self.per_word, self.line_bytes
        return product.Job(*sizes, *packing, workspace.SOURCE)

    def _right(self, tokens: Tokens) -> product.Operand:
        is_across = self.right.is_consecutive(self.right.lines)
        body = packing.copy_panels if is_across else packing.transpose_lines
        packer = self._packer(body, self.right, self.registers.columns)
        return self._described(self.right, packer, tokens)

    def _described(self, x: Matrices, packer: int, tokens: Tokens) -> product.Operand:
        depths = x.depths if packer or self.per_word == 1 else _in_pairs(x.depths)
        lists = [tokens.of_constant(offsets(each)) for each in (x.batches, x.lines, depths)]
        return product.Operand(tokens.of(x.buffer, x.offset), *lists, packer)  # type: ignore[call-arg]

    def _packer(self, body: Callable[..., None], x: Matrices, panel_lines: int) -> int:
        variant = packing.Packing(x.dtype, self.per_word, self.registers.lanes, panel_lines)
        return routine(body, variant).address

    def _inner_loop(self) -> _InnerLoop:
        left, multiply = self.left, routine(product.multiply, self.registers).address
        is_along = left.is_consecutive(left.depths)
        stride = innermost(left.lines if is_along else left.depths)[1]
        is_near = stride <= _LONGEST_STRIDE_IN_PLACE // (1 if is_along else 8)
        reads = -(-self.columns // self.registers.columns)
        is_spread = stride % (_CONFLICTING_STRIDE // (1 if is_along else 4)) != 0
        is_brief = (is_along and reads == 1) or (is_spread and reads <= _MOST_READS_IN_PLACE)
        if left.holds_words(self.per_word) and (is_near or is_brief or not left.can_be_packed):
            return _InnerLoop(multiply)
        if is_along:
            return _InnerLoop(multiply, self._packer(packing.copy_rows, left, 0), *_IN_ROWS)
        # A panel for each block of rows, so that the loop reads all of every line that it touches.
        rows = self.registers.rows
        walks = ((MOST_ROWS // rows, rows * LINE_BYTES), (rows, 4)), ((MOST_WORDS, rows * 4),)
        return _InnerLoop(multiply, self._packer(packing.copy_panels, left, rows), *walks)

    def _inner_loop_on_unit(self) -> _InnerLoop:
        left = self.left
        piece = left.piece(left.depths, 2 * amx.SIDE)
        is_across = piece == 1 and left.piece(left.lines, amx.SIDE) == amx.SIDE
        pack = routine(packing.transpose_rows) if is_across else routine(packing.gather_rows, piece)
        return _InnerLoop(routine(amx.multiply).address, pack.address)


def traced_product(
    t: Trace, left: torch.Tensor, right: torch.Tensor, depth_axes: int, flips: int
) -> torch.Tensor:
    batch_axes, outer = right.ndim - depth_axes - 1, left.shape[:-depth_axes]
    batch, rows = range(batch_axes), range(batch_axes, len(outer))

    def matrices_of_right(t: Trace, right: torch.Tensor) -> Matrices:
        return _matrices(t, right, batch, [-1], range(batch_axes, right.ndim - 1), flips)

    found = Product(
        _matrices(t, left, batch, rows, range(len(outer), left.ndim)),
        matrices_of_right(t, right),
        batches=outer[:batch_axes].numel(),
        rows=outer[batch_axes:].numel(),
        columns=right.size(-1),
        depth=left.shape[-depth_axes:].numel(),
    )
    if not found.right.can_be_packed:
        return traced_product(t, left, t.contiguous(right), depth_axes, flips)
    if not found.can_read_left:
        return traced_product(t, t.contiguous(left), right, depth_axes, flips)
    if found.is_worth_packing_ahead:

        def pack(t: Trace, right: torch.Tensor) -> torch.Tensor:
            return replace(found, right=matrices_of_right(t, right)).packed(t)

        name = "panels", found.registers, depth_axes, flips
        found.panels = t.buffer(t.derived(name, [right], pack))
    return t.produce(found, [*outer, found.columns])


def _matrices(
    t: Trace,
    x: torch.Tensor,
    batch: Sequence[int],
    lines: Sequence[int],
    depth: Sequence[int],
    flips: int = 0,
) -> Matrices:
    if x.dtype not in FLOATS:
        raise Declined
    flipped = walk_of(x, depth[:flips])
    offset = offset_of(x) + sum((size - 1) * stride for size, stride in flipped)
    depths = tuple((size, -stride) for size, stride in flipped) + walk_of(x, depth[flips:])
    return Matrices(t.buffer(x), offset, x.dtype, walk_of(x, batch), walk_of(x, lines), depths)


def _in_pairs(walk: Walk) -> Walk:
    return (*walk[:-1], (walk[-1][0] // 2, 4))


def _cost_of_loads(block: Registers) -> float:
    """A wider block loads less for its work. With 16 registers, two vectors are wide enough."""
    return 1 + min(block.vectors, 2 if block.rows * block.vectors <= 12 else 4) ** -2
