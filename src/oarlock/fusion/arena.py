"""The memory that schedules work in. Nothing in it outlives a run.

A thread's schedules share one block for each stream of each device. It is kept, so that a steady
step touches no new page. A run inside a library call takes a second block.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Hashable

import torch

from oarlock.fusion.backend import Backend


class _Idle(threading.local):
    def __init__(self) -> None:
        self.blocks: defaultdict[Hashable, list[torch.Tensor]] = defaultdict(list)


_idle = _Idle()


def take(backend: Backend, size: int) -> torch.Tensor:
    """At least `size` bytes, for the caller alone until it gives them back."""
    blocks = _idle.blocks[backend, backend.stream()]
    if blocks and blocks[-1].numel() >= size:
        return blocks.pop()
    del blocks[-1:]
    return backend.allocate(size)


def give_back(backend: Backend, block: torch.Tensor) -> None:
    _idle.blocks[backend, backend.stream()].append(block)


def kept_bytes() -> int:
    return sum(block.numel() for blocks in _idle.blocks.values() for block in blocks)


def release() -> None:
    _idle.blocks.clear()
