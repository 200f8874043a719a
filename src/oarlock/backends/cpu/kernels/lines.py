"""What kernels over images share. Channels are last, and a line is one row of one image.

A task is some lines of the result, at some of its channels.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock.backends.cpu.kernels.sweep import SUMS_STRIDE
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.emitter import WORD, Emitter
from oarlock.backends.cpu.native.values import Int

# The cells of a line that are handed to a formula together, while they are in the nearest cache.
MOST_CELLS = 64


class Images(NamedTuple):
    """Strides are in bytes, and a cell's channels are consecutive."""

    address: int
    image_stride: int
    line_stride: int
    cell_stride: int
    height: int
    width: int


class Tiling(NamedTuple):
    """Of the result."""

    lines: int
    height: int
    width: int
    channels: int
    tile_lines: int
    tile_channels: int
    piece: int
    finish: int
    workspace: int


class Task:
    """Reads a job's records one after another: a `Tiling` first, and a formula's arguments last."""

    def __init__(self, k: Emitter) -> None:
        self.k, self._next = k, k.arguments
        self.tiling = tiling = self.read(Tiling)
        across = tiling.channels.ceil_divide(tiling.tile_channels)
        self.layer, self.first_channel = k.task // across, k.task % across * tiling.tile_channels
        self.end_channel = tiling.channels.minimum(self.first_channel + tiling.tile_channels)
        self._first_line = self.layer * tiling.tile_lines
        size = 2 * MOST_CELLS * SUMS_STRIDE  # A block may reach past the end of a piece.
        self._sums, self.spare = workspace.claim(k, tiling.workspace, size, size)

    def read(self, layout: type) -> Any:
        record = self.k.record(layout, self._next)
        self._next += len(record) * WORD
        return record

    def lines(self) -> Iterator[tuple[Int, Int]]:
        """Each one's image, and its place in that."""
        end = self.tiling.lines.minimum(self._first_line + self.tiling.tile_lines)
        with self.k.each(self._first_line, end) as self._line:
            yield self._line // self.tiling.height, self._line % self.tiling.height

    def cells(self, step: int = 1) -> Iterator[tuple[Int, Int]]:
        """Goes along the current line. The body leaves each cell's sums at the address that it is
        given, indexed by channel, and the next cells' follow at `SUMS_STRIDE`."""
        k, tiling = self.k, self.tiling
        with k.each(0, tiling.width, tiling.piece) as first:
            end = tiling.width.minimum(first + tiling.piece)
            with k.each(first, end, step) as cell:
                yield cell, self._sums + (cell - first) * SUMS_STRIDE - self.first_channel * 4
            rows = (self._line * tiling.width + each for each in (first, end))
            channels, done = (self.first_channel, self.end_channel), self._line - self._first_line
            k.call(
                tiling.finish, self._next, *rows, *channels, self.layer, self._sums, done + first
            )
