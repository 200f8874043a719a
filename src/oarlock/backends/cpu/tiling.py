"""How the rows and columns of a sweep are shared out as tasks, and which kernel does a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.backends.cpu.jobs import Tokens
from oarlock.backends.cpu.kernels.product import MOST_COLUMNS, Stream
from oarlock.backends.cpu.native.emitter import LANES
from oarlock.backends.cpu.native.jit import Kernel
from oarlock.fusion.memory import rounded_up
from oarlock.kernels import host


class Tiles(NamedTuple):
    """One tile's size, and how many lie above each other. Each leaves a layer of a column sum."""

    rows: int
    columns: int
    layers: int


class Finish(NamedTuple):
    """The address of a formula's routine, and the large matrices that it goes through."""

    routine: int
    streams: Sequence[Stream] = ()


class Tiler(ABC):
    """The kernel around a sweep's formula. One that is a `Producer` computes each tile first."""

    widest_row = MOST_COLUMNS

    @property
    @abstractmethod
    def cost(self) -> int:
        """About how many elements it touches, which decides whether threads share it."""

    @abstractmethod
    def tiles(self, has_whole_rows: bool) -> Tiles: ...

    @abstractmethod
    def head(self, tiles: Tiles, finish: Finish, tokens: Tokens) -> tuple[Kernel, Sequence[int]]:
        """The kernel, and its arguments up to the formula's. It calls `finish` on each tile."""


def even_part(size: int, most: int, unit: int = LANES) -> int:
    """The size of the fewest like parts that have at most `most`."""
    return rounded_up(-(-size // -(-size // most)), unit)


def known_rest(width: int, lanes: int = LANES) -> int | None:
    """The `rest` for `Emitter.spans`. Each number is another kernel, so only usual ones get one."""
    is_usual = width < 4 * LANES or (width % 4 == 0 and width < 64 * LANES)
    return width % lanes if width % lanes == 0 or (is_usual and host.masks_only_words()) else None
