"""Keeps freed memory in the process, so that one training step reuses the last one's pages.

PyTorch has no caching allocator for the CPU, and glibc returns each large block to the system
when it is freed. Faulting those pages in again costs about a quarter of a transformer's step.
"""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import weakref

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_NEVER = -1
# Larger blocks are data sets rather than activations, and are better handed back.
_LARGEST_KEPT_BLOCK = 1 << 30
_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25
_HUGE_PAGE, _SMALLEST_HUGE_TABLE = 1 << 21, 1 << 24
_in_huge_pages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@functools.cache
def keep_freed_memory() -> None:
    """Called when training starts. A user who has tuned the allocator keeps their settings."""
    libc = _glibc()
    tuned = any(name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_MAX_"))
    if libc is None or tuned or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
    # glibc before 2.35 refuses a threshold above 32 MiB.
    if not libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK):
        libc.mallopt(_M_MMAP_MAX, 0)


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
    if libc := _glibc():
        libc.malloc_trim(0)
