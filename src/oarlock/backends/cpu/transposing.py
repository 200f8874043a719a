"""Copies that change which axis is innermost, as between channels first and last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from oarlock.backends.cpu.jobs import Tokens
from oarlock.backends.cpu.kernels import transposing
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.jit import Kernel, compiled
from oarlock.backends.cpu.tiling import Finish, Tiler, Tiles, even_part
from oarlock.fusion.memory import Buffer, Walk, offset_of, offsets, walk_of
from oarlock.fusion.terms import FLOATS
from oarlock.fusion.trace import Trace

_TILE_COLUMNS = 64


@dataclass
class _Transposition(Tiler):
    buffers: list[Buffer]
    offset: int
    dtype: torch.dtype
    batches: Walk
    rows: int
    columns: int
    column_stride: int

    @property
    def cost(self) -> int:
        return len(offsets(self.batches)) * self.rows * self.columns

    def tiles(self, has_whole_rows: bool) -> Tiles:
        rows = even_part(self.rows, transposing.MOST_ROWS)
        columns = self.columns if has_whole_rows else even_part(self.columns, _TILE_COLUMNS)
        return Tiles(rows, columns, len(offsets(self.batches)) * -(-self.rows // rows))

    def head(self, tiles: Tiles, finish: Finish, tokens: Tokens) -> tuple[Kernel, Sequence[int]]:
        is_wide = self.columns > self.rows
        ahead = tiles.columns * self.column_stride if is_wide else tiles.rows * self.dtype.itemsize
        return compiled(transposing.transpose_tile, self.dtype), transposing.Job(
            tokens.of(self.buffers[0], self.offset),
            tokens.of_constant(offsets(self.batches)),
            *(self.column_stride, self.rows, self.columns, tiles.rows, tiles.columns),
            *(finish.routine, workspace.SOURCE, ahead, *next(iter(finish.streams), ())),
        )


def rearranged(t: Trace, x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    walk = walk_of(x, order)
    if x.dtype not in FLOATS or len(walk) < 2:
        return x
    *batches, (rows, row_stride), (columns, column_stride) = walk
    if row_stride != x.itemsize or not column_stride or min(rows, columns) < transposing.SQUARE:
        return x
    shape = [*(size for size, _ in batches), rows, columns]
    found = _Transposition(
        [t.buffer(x)], offset_of(x), x.dtype, tuple(batches), rows, columns, column_stride
    )
    in_order = t.produce(found, shape).view([x.size(at) for at in order])
    return in_order.permute(np.argsort(order).tolist())
