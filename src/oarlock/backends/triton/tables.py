"""Lets one launch cover many tensors: a table has a row for each, and each task is a tile of one.

A row starts with the tensor's first task, its size and its position. The kernel's words follow.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from oarlock.backends.triton.emitter import ALIGNMENT, Emitter
from oarlock.backends.triton.values import Floats, Ints
from oarlock.core.transfers import constant, sent_once

_HEADER = 3
_GATHERED_AT_ONCE = 1024


def is_aligned(size: int, addresses: Sequence[int]) -> bool:
    """Whether arrays can be moved in the widest pieces, with none left over."""
    return not functools.reduce(int.__or__, addresses, size) % ALIGNMENT


class Table:
    """The host's side."""

    def __init__(self, tile: int) -> None:
        self._tile = tile
        self._words: list[int] = []
        self._task_counts: list[int] = []
        self.tasks = 0

    def add(self, size: int, position: int, words: Sequence[int]) -> None:
        self._words += (self.tasks, size, position, *words)
        self._task_counts.append(-(-size // self._tile))
        self.tasks += self._task_counts[-1]

    def __len__(self) -> int:
        return len(self._task_counts)

    def arguments(self, device: torch.device, findings: int) -> dict[str, torch.Tensor]:
        """What `Row` reads, with room for each task to leave this many findings."""
        return {
            "table": constant(tuple(self._words), torch.int64, device),
            "owners": sent_once(_owners, (tuple(self._task_counts),), device),
            "by_task": torch.empty(self.tasks * findings, dtype=torch.float32, device=device),
        }


def _owners(task_counts: tuple[int, ...]) -> torch.Tensor:
    """The row that each task belongs to."""
    return torch.repeat_interleave(torch.tensor(task_counts, dtype=torch.int32, device="cpu"))


class Row:
    """The kernel's side. Each program has a task, or else a whole tensor."""

    def __init__(self, k: Emitter, words: int, tile: int, by_task: bool) -> None:
        self._k, self._tile = k, tile
        self.index = k.argument("owners", torch.int32)[k.program] if by_task else k.program
        table, start = k.argument("table", torch.int64), self.index * (_HEADER + words)
        self._first_task, self._size, self.position, *self.words = (
            table[start + at] for at in range(_HEADER + words)
        )

    def extent(self, is_aligned: bool) -> tuple[Ints, Ints]:
        """The task's first element, and how many it has."""
        start = (self._k.program - self._first_task) * self._tile
        count = (self._size - start).clamp(max=self._tile).int()
        return start, count.multiple_of(ALIGNMENT) if is_aligned else count

    def report(self, findings: Sequence[Floats]) -> None:
        """Leaves the task's share of some numbers about the whole tensor."""
        by_task = self._k.argument("by_task", torch.float32)
        for at, finding in enumerate(findings):
            by_task[self._k.program * len(findings) + at] = finding

    def gathered(self, count: int, as_peaks: bool) -> list[Floats]:
        """The sum, or the largest, of what the tasks reported. The order is always the same."""
        k, by_task = self._k, self._k.argument("by_task", torch.float32)
        stop = self._first_task + self._size.ceil_divide(self._tile)
        totals = [k.zeros(_GATHERED_AT_ONCE) for _ in range(count)]
        with k.each(self._first_task, stop, _GATHERED_AT_ONCE) as task:
            tasks = k.span(task, stop - task, [_GATHERED_AT_ONCE])
            for at, total in enumerate(totals):
                span = tasks._replace(start=task * count + at, offsets=tasks.offsets * count)
                k.assign(total, total.maximum(by_task[span]) if as_peaks else total + by_task[span])
        return [each.max() if as_peaks else each.sum() for each in totals]
