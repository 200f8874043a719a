"""The memory that schedules work in. Each thread has one block, which all its schedules share.

Nothing in it outlives a run, and no run starts inside another. It is kept, so that a steady step
touches no new page.
"""

from __future__ import annotations

import threading

import numpy as np

_PAGE = 4096


class _Arena(threading.local):
    memory: np.ndarray | None = None
    address = size = 0


_arena = _Arena()


def reserve(size: int) -> int:
    """The address of at least `size` bytes."""
    if _arena.size < size:
        release()
        _arena.memory = np.empty(size + _PAGE, np.uint8)  # NumPy asks for huge pages.
        _arena.address, _arena.size = -(-_arena.memory.ctypes.data // _PAGE) * _PAGE, size
    return _arena.address


def release() -> None:
    _arena.memory, _arena.address, _arena.size = None, 0, 0
