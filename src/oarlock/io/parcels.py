"""How a batch crosses from a worker to the main process.

Its large arrays share one block of shared memory, and are copied out of it on arrival. A block
costs a file, a mapping and room in /dev/shm, so no batch may keep one. For a GPU that copy goes
straight to pinned memory.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from oarlock.core.transfers import pinned_copy

# Less than this goes through the queue's pipe sooner than a block can be set up.
_FEWEST_SHARED_BYTES = 1 << 16


class Parcel:
    """A batch that is pickled already, and arrives as itself.

    A queue pickles in a thread that drops what fails, and the loader would wait for it for ever.
    """

    def __init__(self, batch: Any, shares_memory: bool, pins: bool) -> None:
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if not shares_memory or buffer.raw().nbytes < _FEWEST_SHARED_BYTES:
                return True
            large.append(buffer.raw())
            return False

        self._pickled = pickle.dumps(batch, protocol=5, buffer_callback=stays_inside)
        self._sizes = [len(each) for each in large]
        self._block = _shared(large) if large else None
        self._pins = pins

    def __reduce__(self) -> tuple[Any, ...]:
        return _opened, (self._pickled, self._block, self._sizes, self._pins)


def _shared(buffers: Sequence[memoryview]) -> bytes:
    """A pickle by which another process reaches the buffers, laid end to end."""
    block = torch.empty(sum(map(len, buffers)), dtype=torch.uint8, device="cpu").share_memory_()
    np.concatenate(buffers, out=block.numpy())
    return bytes(ForkingPickler.dumps(block))


def _opened(pickled: bytes, block: bytes | None, sizes: Sequence[int], pins: bool) -> Any:
    parts = () if block is None else pickle.loads(block).split(sizes)
    copy = pinned_copy if pins else torch.clone
    return pickle.loads(pickled, buffers=[copy(each).numpy() for each in parts])
