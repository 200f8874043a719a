"""Chooses how a matrix product is packed and tiled."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from oarlock.backends.cpu.jobs import Tokens
from oarlock.backends.cpu.kernels import amx, packing, product
from oarlock.backends.cpu.kernels.product import (
    LINE_BYTES,
    MOST_COLUMNS,
    MOST_ROWS,
    MOST_WORDS,
    Registers,
)
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.jit import routine
from oarlock.fusion.memory import Buffer, Declined, Walk, innermost, offset_of, offsets, walk_of
from oarlock.fusion.terms import FLOATS
from oarlock.fusion.trace import Trace
from oarlock.kernels import host
from oarlock.kernels.host import multiplies_pairs

# The lines of a left panel: a multiple of every vector's lanes, and of every block's rows.
_LEFT_PANEL = 48
# The walks through the rows and the depths of a left operand that has been packed.
_IN_ROWS = ((MOST_ROWS, LINE_BYTES),), ((MOST_WORDS, 4),)
_IN_PANELS = (
    ((MOST_ROWS // _LEFT_PANEL, _LEFT_PANEL * LINE_BYTES), (_LEFT_PANEL, 4)),
    ((MOST_WORDS, _LEFT_PANEL * 4),),
)
# Rows that are further apart than this compete for the same cache sets.
_LONGEST_STRIDE_IN_PLACE = 2048
# A smaller tile spends too long on packing, and a thread is not worth waking for less work.
_SMALLEST_TILE, _FEWEST_PRODUCTS_SHARED = 48, 1 << 18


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
class Product:
    """A `Producer`: `batches` products of [rows, depth] by [depth, columns]."""

    widest_row = MOST_COLUMNS

    left: Matrices
    right: Matrices
    batches: int
    rows: int
    columns: int
    depth: int

    @property
    def buffers(self) -> list[Buffer]:
        return [self.left.buffer, self.right.buffer]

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
    def registers(self) -> Registers:
        """The block that wastes the least on a ragged edge. A wider one loads less for its work."""
        if self.is_for_matrix_unit:
            return amx.REGISTERS
        lanes = host.register_lanes()
        # The sums, one depth of the panel and one factor must fit the 16 or 32 registers.
        shapes = [(6, 4), (8, 3), (8, 2), (8, 1)]
        if lanes < 16 and not host.is_arm():
            shapes = [(6, 2), (8, 1)]
        blocks = [Registers(*shape, lanes, self.per_word == 2) for shape in shapes]
        return min(blocks, key=lambda x: _rounded(self.columns, x.columns) * (1 + x.vectors**-2))

    def tile(self, has_whole_rows: bool, threads: int) -> tuple[int, int]:
        """The largest that still gives each thread a like share."""
        registers = self.registers
        most_rows = MOST_ROWS if registers.lanes == 16 else MOST_ROWS // 2
        most_columns = MOST_COLUMNS // registers.columns * registers.columns
        down = -(-self.rows // most_rows)
        across = 1 if has_whole_rows else -(-self.columns // most_columns)
        while True:
            rows = _rounded(-(-self.rows // down), registers.rows)
            columns = _rounded(-(-self.columns // across), registers.columns)
            tasks = self.batches * -(-self.rows // rows) * -(-self.columns // columns)
            if not self.is_shared or tasks % threads == 0 or tasks >= 8 * threads:
                return rows, columns
            if not has_whole_rows and columns >= max(rows, 2 * registers.columns):
                across += 1
            elif rows > _SMALLEST_TILE:
                down += 1
            else:
                return rows, columns

    def arguments(self, tile: tuple[int, int], finish: int, tokens: Tokens) -> list[int]:
        """All of a job but the formula's part."""
        registers, per_word = self.registers, self.per_word
        blocks = -(-self.depth // (MOST_WORDS * per_word))
        block_depth = _rounded(-(-self.depth // blocks), 16 * per_word)
        loop = self._inner_loop_on_unit() if self.is_for_matrix_unit else self._inner_loop()
        is_across = self.right.is_consecutive(self.right.lines)
        pack_right = packing.copy_panels if is_across else packing.transpose_lines
        job = product.Job(
            *(self.rows, self.columns, self.depth, *tile, block_depth, registers.columns, per_word),
            multiply=loop.multiply,
            finish=finish,
            workspace=workspace.SOURCE,
            packed_rows=tokens.of_constant(offsets(loop.packed_rows)),
            packed_depths=tokens.of_constant(offsets(loop.packed_depths)),
        )

        def described(x: Matrices, packer: int) -> product.Operand:
            depths = x.depths if packer or per_word == 1 else _in_pairs(x.depths)
            lists = [tokens.of_constant(offsets(each)) for each in (x.batches, x.lines, depths)]
            return product.Operand(tokens.of(x.buffer, x.offset), *lists, packer)  # type: ignore[call-arg]

        right_packer = self._packer(pack_right, self.right, registers.columns)
        return [*job, *described(self.left, loop.pack_left), *described(self.right, right_packer)]

    def _packer(self, body: Callable[..., None], x: Matrices, panel_lines: int) -> int:
        variant = packing.Packing(x.dtype, self.per_word, self.registers.lanes, panel_lines)
        return routine(body, variant).address

    def _inner_loop(self) -> _InnerLoop:
        left, multiply = self.left, routine(product.multiply, self.registers).address
        is_along = left.is_consecutive(left.depths)
        stride = innermost(left.lines if is_along else left.depths)[1]
        is_near = stride <= _LONGEST_STRIDE_IN_PLACE // (1 if is_along else 8)
        is_read_once = is_along and self.columns <= self.registers.columns
        if left.holds_words(self.per_word) and (is_near or is_read_once or not left.can_be_packed):
            return _InnerLoop(multiply)
        body = packing.copy_rows if is_along else packing.copy_panels
        walks = _IN_ROWS if is_along else _IN_PANELS
        return _InnerLoop(multiply, self._packer(body, left, _LEFT_PANEL), *walks)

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
    found = Product(
        _matrices(t, left, batch, rows, range(len(outer), left.ndim)),
        _matrices(t, right, batch, [-1], range(batch_axes, right.ndim - 1), flips),
        batches=outer[:batch_axes].numel(),
        rows=outer[batch_axes:].numel(),
        columns=right.size(-1),
        depth=left.shape[-depth_axes:].numel(),
    )
    if not found.right.can_be_packed:
        return traced_product(t, left, t.contiguous(right), depth_axes, flips)
    if not found.can_read_left:
        return traced_product(t, t.contiguous(left), right, depth_axes, flips)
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


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit
