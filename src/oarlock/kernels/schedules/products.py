"""Chooses how a matrix product is packed and tiled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from oarlock.kernels import host
from oarlock.kernels.native import packing, product
from oarlock.kernels.native.jit import routine
from oarlock.kernels.native.product import MOST_COLUMNS, MOST_ROWS, MOST_WORDS, Registers
from oarlock.kernels.schedules.memory import Buffer, Walk, innermost, offsets

# The lines of a left panel: a multiple of every vector's lanes, and of every block's rows.
_LEFT_PANEL = 48
# Rows that are further apart than this compete for the same cache sets.
_LONGEST_STRIDE_IN_PLACE = 2048
# A smaller tile spends too long on packing, and a thread is not worth waking for less work.
_SMALLEST_TILE, _FEWEST_PRODUCTS_SHARED = 48, 1 << 18


def multiplies_pairs(dtype: torch.dtype) -> bool:
    """Whether the CPU can multiply two such numbers in each 32-bit lane."""
    return dtype is torch.bfloat16 and "avx512bf16" in host.features()


def word_type(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a product can read an operand without converting it."""
    return dtype if multiplies_pairs(dtype) else torch.float32


def library_is_faster(dtype: torch.dtype) -> bool:
    """Whether PyTorch has matrix instructions for it, which these kernels do not use."""
    has_tiles = not host.features().isdisjoint(("amx-bf16", "bf16"))
    return host.has_half_arithmetic(dtype) and has_tiles if dtype.itemsize == 2 else False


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

    @property
    def can_be_packed(self) -> bool:
        return self.is_consecutive(self.lines) or self.is_consecutive(self.depths)

    def holds_words(self, per_word: int) -> bool:
        run, stride = innermost(self.depths)
        return (run % 2, stride) == (0, 2) if per_word == 2 else self.dtype is torch.float32


@dataclass
class Product:
    """`batches` products of [rows, depth] by [depth, columns]."""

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
    def is_shared(self) -> bool:
        return self.batches * self.rows * self.columns * self.depth >= _FEWEST_PRODUCTS_SHARED

    @property
    def registers(self) -> Registers:
        """The block that wastes the least on a ragged edge. A wider one loads less for its work."""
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

    def arguments(
        self, tile: tuple[int, int], finish: int, address: Callable[..., int]
    ) -> list[int]:
        """All of a job but the formula's part. `address` takes a tensor, or a buffer and offset."""
        registers, per_word = self.registers, self.per_word
        blocks = -(-self.depth // (MOST_WORDS * per_word))
        block_depth = _rounded(-(-self.depth // blocks), 16 * per_word)
        left_routine, packed_rows, packed_depths = self._left_packing()
        is_across = self.right.is_consecutive(self.right.lines)
        right_routine = packing.copy_panels if is_across else packing.transpose_lines
        job = product.Job(
            *(self.rows, self.columns, self.depth, *tile, block_depth, registers.columns, per_word),
            multiply=routine(product.multiply, registers).address,
            finish=finish,
            packed_rows=address(offsets(packed_rows)),
            packed_depths=address(offsets(packed_depths)),
        )

        def described(x: Matrices, pack: Any, panel_lines: int) -> product.Operand:
            depths = x.depths if pack or per_word == 1 else _in_pairs(x.depths)
            lists = [address(offsets(each)) for each in (x.batches, x.lines, depths)]
            variant = packing.Packing(x.dtype, per_word, registers.lanes, panel_lines)
            packer = routine(pack, variant).address if pack else 0
            return product.Operand(address(x.buffer, x.offset), *lists, packer)  # type: ignore[call-arg]

        left = described(self.left, left_routine, _LEFT_PANEL)
        return [*job, *left, *described(self.right, right_routine, registers.columns)]

    def _left_packing(self) -> tuple[Any, Walk, Walk]:
        """Its routine, and the walks through the rows and depths of what that makes."""
        left = self.left
        is_along = left.is_consecutive(left.depths)
        stride = innermost(left.lines if is_along else left.depths)[1]
        is_near = stride <= _LONGEST_STRIDE_IN_PLACE // (1 if is_along else 8)
        is_read_once = is_along and self.columns <= self.registers.columns
        if left.holds_words(self.per_word) and (is_near or is_read_once or not left.can_be_packed):
            return None, (), ()
        if is_along:
            return packing.copy_rows, ((MOST_ROWS, product.LINE_BYTES),), ((MOST_WORDS, 4),)
        panels = (MOST_ROWS // _LEFT_PANEL, _LEFT_PANEL * product.LINE_BYTES)
        return packing.copy_panels, (panels, (_LEFT_PANEL, 4)), ((MOST_WORDS, _LEFT_PANEL * 4),)


def _in_pairs(walk: Walk) -> Walk:
    return (*walk[:-1], (walk[-1][0] // 2, 4))


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit
