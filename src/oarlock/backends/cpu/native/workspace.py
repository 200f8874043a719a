"""Each thread's working memory, for what is too large for a stack that may be just 128 KiB.

OpenMP's threads run no Python, so a kernel gets the memory from the C library. A thread keeps its
block, which therefore stays in that core's cache, and the C library frees it when the thread ends.
"""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any, NamedTuple

from llvmlite import ir

from oarlock.backends.cpu.native.emitter import Emitter, Variable
from oarlock.backends.cpu.native.llvm import intrinsic
from oarlock.backends.cpu.native.values import Int

SIZE = 5 << 18
_PAGE = 4096


class _Source(NamedTuple):
    """A key to thread-local storage, and the addresses of the C functions that use it."""

    key: int
    get: int
    set: int
    allocate: int


def claim(k: Emitter, source: Int, *sizes: int) -> list[Int]:
    """The addresses of arrays with these sizes in bytes. `source` is `SOURCE`, from the job."""
    assert sum(sizes) <= SIZE
    library = k.record(_Source, source)
    block = Variable(k.call(library.get, library.key))
    with k.when(block.get().eq(0)):
        block.set(k.call(library.allocate, SIZE + _PAGE))
        with k.when(block.get().eq(0)):  # As fatal as a stack that cannot grow.
            intrinsic(k.builder, "llvm.trap", ir.VoidType())
        k.call(library.set, library.key, block.get())
    start = block.get().ceil_divide(_PAGE) * _PAGE
    return [start + sum(sizes[:at]) for at in range(len(sizes))]


def _from_posix() -> _Source:
    libc, key = ctypes.CDLL(None), ctypes.c_ulong()
    if error := libc.pthread_key_create(ctypes.byref(key), libc.free):
        raise OSError(error, os.strerror(error))
    functions = libc.pthread_getspecific, libc.pthread_setspecific, libc.malloc
    return _Source(key.value, *map(_address, functions))


def _from_windows() -> _Source:
    system, libc = ctypes.CDLL("kernel32"), ctypes.CDLL("ucrtbase")
    key = system.FlsAlloc(libc.free)
    if key == -1:
        raise OSError("the process has no thread-local storage left")
    return _Source(key, *map(_address, (system.FlsGetValue, system.FlsSetValue, libc.malloc)))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


_source_words = (ctypes.c_int64 * 4)(*(_from_windows if sys.platform == "win32" else _from_posix)())
SOURCE = ctypes.addressof(_source_words)
