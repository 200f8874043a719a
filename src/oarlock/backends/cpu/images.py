"""Traces kernels that go along the lines of images, which are [n, height, width, channels]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.jobs import Tokens
from oarlock.backends.cpu.kernels import lines
from oarlock.backends.cpu.kernels.product import MOST_COLUMNS
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.jit import Kernel, compiled
from oarlock.backends.cpu.tiling import Finish, Tiler, Tiles, even_part
from oarlock.fusion.memory import Buffer, Declined, offset_of
from oarlock.fusion.terms import FLOATS
from oarlock.fusion.trace import Trace

_PIECE_ELEMENTS = 1 << 11
# A task has many cells beside its layer of a column sum, unless too few tasks would be left.
_CELLS_A_TASK, _FEWEST_TASKS = 512, 16


class Address(NamedTuple):
    """A word of a job that is known only in a run."""

    buffer: Buffer
    offset: int

    @classmethod
    def of(cls, t: Trace, x: torch.Tensor) -> Address:
        return cls(t.buffer(x), offset_of(x))


def described(t: Trace, x: torch.Tensor) -> list[Address | int]:
    """The words of `lines.Images`."""
    if x.dtype not in FLOATS:
        raise Declined
    x = x if x.stride(-1) == 1 else t.contiguous(x)
    return [Address.of(t, x), *(each * x.itemsize for each in x.stride()[:3]), *x.shape[1:3]]


@dataclass
class OverLines(Tiler):
    """A `Producer` of images with this `shape`. `variant` is its kernel's body and options.

    That takes `step` cells at a time, each from about `taps` others. Its `words` follow the tiling.
    """

    variant: tuple[Any, ...]
    shape: Sequence[int]
    words: Sequence[Address | int]
    taps: int
    step: int = 1

    @property
    def buffers(self) -> list[Buffer]:
        return [each.buffer for each in self.words if isinstance(each, Address)]

    @property
    def cost(self) -> int:
        return torch.Size(self.shape).numel() * self.taps

    def tiles(self, has_whole_rows: bool) -> Tiles:
        count, height, width, channels = self.shape
        columns = even_part(channels, MOST_COLUMNS)
        shared = count * height * -(-channels // columns) // _FEWEST_TASKS
        together = max(min(-(-_CELLS_A_TASK // width), shared), 1)
        return Tiles(together * width, columns, -(-count * height // together))

    def head(self, tiles: Tiles, finish: Finish, tokens: Tokens) -> tuple[Kernel, Sequence[int]]:
        count, height, width, channels = self.shape
        piece = max(min(_PIECE_ELEMENTS // tiles.columns, lines.MOST_CELLS) // self.step, 2)
        tiling = lines.Tiling(
            *(count * height, height, width, channels, tiles.rows // width, tiles.columns),
            *(piece * self.step, finish.routine, workspace.SOURCE),
        )
        words = (tokens.of(*each) if isinstance(each, Address) else each for each in self.words)
        return compiled(*self.variant), [*tiling, *words]

    def traced(self, t: Trace) -> torch.Tensor:
        return t.produce(self, self.shape)
