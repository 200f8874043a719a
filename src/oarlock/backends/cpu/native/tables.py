"""Lets one job cover many tensors: a table has a row for each, and each task is a chunk of one.

A row starts with the tensor's first task and its size. The kernel's own words follow.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oarlock.backends.cpu.native.emitter import WORD, Emitter
from oarlock.backends.cpu.native.values import Int

# Long enough for the hardware's prefetcher, short enough to share a tensor between threads.
CHUNK = 1 << 15


@functools.cache
def _packer(layout: str) -> Callable[..., bytes]:
    return struct.Struct("qq" + layout).pack


class Table:
    """The host's side. `layout` gives the kernel's words in a row, in `struct`'s letters."""

    def __init__(self, layout: str) -> None:
        self._pack = _packer(layout)
        self._row_bytes = (2 + len(layout)) * WORD
        self._rows: list[bytes] = []
        self.tasks = self.elements = 0
        self.has_empty = False

    def add(self, size: int, words: Sequence[int | float]) -> None:
        self._rows.append(self._pack(self.tasks, size, *words))
        self.tasks += -(-size // CHUNK)
        self.elements += size
        self.has_empty |= not size

    def __len__(self) -> int:
        return len(self._rows)

    def __bytes__(self) -> bytes:
        return b"".join([struct.pack("qq", len(self._rows), self._row_bytes), *self._rows])


@dataclass(frozen=True)
class Row:
    """The kernel's side: one tensor's row."""

    first_task: Int
    size: Int
    words: Int

    @classmethod
    def at(cls, k: Emitter, table: Int, index: Int) -> Row:
        address = table + 2 * WORD + index * k.word(table, 1)
        return cls(k.word(address), k.word(address, 1), address + 2 * WORD)

    @classmethod
    def of_task(cls, k: Emitter, table: Int) -> Row:
        """The last row that starts at or before this task."""
        started = k.bisect(k.word(table), lambda at: cls.at(k, table, at).first_task <= k.task)
        return cls.at(k, table, started - 1)

    @property
    def end_task(self) -> Int:
        return self.first_task + self.size.ceil_divide(CHUNK)

    def chunk(self, task: Int) -> tuple[Int, Int]:
        """The range of elements that `task` covers."""
        start = (task - self.first_task) * CHUNK
        return start, self.size.minimum(start + CHUNK)
