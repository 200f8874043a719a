"""What a device's graph reads besides its inputs. A graph holds addresses, and keeps nothing alive.

Nothing can be uploaded while a graph is captured, yet a table of addresses is not known before. So
a rehearsal measures the uploads, and the capture gives each a place in a block, which `fill` sends.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

import torch

_ALIGNMENT = 256


class GraphMemory:
    """Until `reserve`, uploads happen as usual, and are measured."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.is_uploading = device, False
        self.kept: list[object] = []
        self._used = 0
        self._block: torch.Tensor | None = None
        self._unsent: list[tuple[torch.Tensor, torch.Tensor]] = []

    def place(self, make: Callable[[], torch.Tensor]) -> torch.Tensor:
        """The host tensor `make()`, on the device. Nothing may write to it."""
        self.is_uploading = True
        try:
            values = make()
            start = self._used
            self._used += -(-values.nbytes // _ALIGNMENT) * _ALIGNMENT
            if self._block is None:
                return values.to(self.device, non_blocking=True)
            if self._used > len(self._block):
                raise torch.OutOfMemoryError("the capture uploads more than its rehearsal did")
            home = self._block[start : start + values.nbytes].view(values.dtype).view(values.shape)
            self._unsent.append((home, values.clone()))
            return home
        finally:
            self.is_uploading = False

    def reserve(self) -> None:
        """Before the capture. In the graph's pool, the block could lie where a temporary did."""
        self._block = torch.empty(self._used, dtype=torch.uint8, device=self.device)
        self._used = 0

    def fill(self) -> None:
        """After the capture."""
        while self._unsent:
            home, values = self._unsent.pop()
            home.copy_(values, non_blocking=True)


# That of the graph which is being rehearsed or captured.
active: ContextVar[GraphMemory | None] = ContextVar("graph_memory", default=None)


def keep(thing: object) -> None:
    """For code that launches on memory which a cache owns, and so may free."""
    if (memory := active.get()) is not None:
        memory.kept.append(thing)


# Each destroys one device's graphs, which frees their pool.
releasers: list[Callable[[], None]] = []


def release() -> None:
    for each in releasers:
        each()
