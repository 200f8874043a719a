"""Keeps freed tensors' memory, so that one training step reuses the last one's pages.

PyTorch has no caching allocator for the CPU, and glibc returns each large block to the system
when it is freed. Faulting those pages in again costs about a quarter of a transformer's step.
"""

from __future__ import annotations

import ctypes
import functools
import platform
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

import torch

_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25
_HUGE_PAGE, _SMALLEST_HUGE_TABLE = 1 << 21, 1 << 24
_in_huge_pages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
_growing = threading.Lock()
# `kernels` replaces this. It gives None on a host that has no pool.
start_pool: Callable[[], Pool | None] = lambda: None  # noqa: E731


class Pool(Protocol):
    """An allocator that serves tensors alone, and leaves the C library's as it is."""

    def grow(self) -> bool: ...

    def release(self) -> None: ...


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Called at each training step, so that the next finds room for all that this one needed."""
    if _growing.acquire(blocking=False):
        try:
            if (pool := _pool()) and pool.grow():
                trim()  # What the C library had kept for those tensors is now of no use.
        except OSError:
            pass  # The pool only saves time, and what it cannot hold goes to PyTorch's allocator.
        finally:
            _growing.release()


@functools.cache
def _pool() -> Pool | None:
    try:
        return start_pool()
    except OSError:
        return None


def use_huge_pages(tensor: torch.Tensor) -> None:
    """For a table that is read at random, where each row would also miss the cache of addresses.

    It is a hint, given once. Linux copies the pages, and other systems do nothing.
    """
    storage = tensor.untyped_storage()
    if storage.nbytes() < _SMALLEST_HUGE_TABLE or storage in _in_huge_pages:
        return
    _in_huge_pages.add(storage)
    start = -(-storage.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
    size = (storage.data_ptr() + storage.nbytes() - start) // _HUGE_PAGE * _HUGE_PAGE
    if libc := _glibc():
        for advice in (_MADV_HUGEPAGE, _MADV_COLLAPSE):
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)


def release_freed_memory() -> None:
    """Hands unused pages back to the system."""
    if _pool.cache_info().currsize and (pool := _pool()):
        pool.release()
    trim()


def trim() -> None:
    """Hands back the C library's free pages."""
    if libc := _glibc():
        libc.malloc_trim(0)
