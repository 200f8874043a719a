"""An allocator for PyTorch's large CPU tensors, which keeps what they free.

It is first fit, over a list of holes in order of address. A request that no hole fits goes to
PyTorch's own allocator, and the pool grows by that much at the next training step. So it keeps only
memory that was needed again.

It is machine code because threads allocate without the GIL. No thread ever waits, so neither a fork
nor a collection can deadlock it: freeing is an atomic push, and a busy pool counts as a full one.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from oarlock.backends.cpu.native.emitter import Emitter, Variable
from oarlock.backends.cpu.native.jit import routine
from oarlock.backends.cpu.native.values import Int
from oarlock.core.torch_private import CpuAllocator

# The C library reuses smaller blocks by itself, and larger ones are data sets, not activations.
_SMALLEST, _LARGEST = 1 << 17, 1 << 30
_PAGE, _HUGE_PAGE = 1 << 12, 1 << 21
# Far from all that Linux places, so that the pool can grow upwards. PyTorch gives a deleter nothing
# but the pointer, so the code has to know this address.
_BASE = 1 << 45
# A block starts with its size and, while it is free, the next in its list.
_HEADER, _SIZE, _NEXT = 64, 0, 1


class _State(ctypes.Structure):
    """The words at `_BASE`. The first two are the header of an empty hole that starts the list."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("size", "next", "freed", "is_busy", "missed", "end", "free", "madvise"),
            *CpuAllocator.Parts._fields,
        )
    )


class Pool:
    """Making one installs it, for the rest of the process. `OSError` says that it cannot be."""

    def __init__(self) -> None:
        pytorchs = CpuAllocator()
        self._free, self._release = routine(_free), routine(_release)
        allocate, deleter = routine(_allocate), routine(_deleter)
        self._libc = libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_int64
        self._map(_BASE, _PAGE)
        self._state = state = _State.from_address(_BASE)
        state.end, state.free = _BASE + _PAGE, self._free.address
        state.madvise = ctypes.cast(libc.madvise, ctypes.c_void_p).value
        for name, word in pytorchs.parts._asdict().items():
            setattr(state, name, word)
        pytorchs.replace(allocate.address, deleter.address, _BASE + ctypes.sizeof(_State))

    def grow(self) -> bool:
        """Makes room for what did not fit since the last call, if anything did not."""
        state = self._state
        if not state.missed:
            return False
        # Unused room costs no memory, but `missed` is a sum that may far exceed what was live.
        present = state.end - _BASE
        size = min(max(state.missed, present // 8), max(_LARGEST, present))
        size, block, state.missed = (size // _HUGE_PAGE + 1) * _HUGE_PAGE, state.end, 0
        self._map(block, size)
        ctypes.c_int64.from_address(block).value = size
        state.end += size
        self._free.worker(block + _HEADER)
        return True

    def release(self) -> None:
        """Hands the holes' pages back to the system."""
        self._release.worker(None)

    def _map(self, address: int, size: int) -> None:
        where = ctypes.c_void_p(address), ctypes.c_size_t(size)
        how = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        found = self._libc.mmap(*where, *how, -1, ctypes.c_int64(0))
        if found != address:
            self._libc.munmap(ctypes.c_void_p(found), ctypes.c_size_t(size))
            raise OSError(f"cannot map {size} bytes at {address:#x}")
        self._libc.madvise(*where, mmap.MADV_HUGEPAGE)


def _place(k: Emitter, field: str) -> Int:
    return k.integer(_BASE + getattr(_State, field).offset)


def _read(k: Emitter, field: str) -> Int:
    return k.word(_place(k, field))


def _exchange(k: Emitter, field: str, value: int) -> Int:
    operands = k.pointer(_place(k, field)), k.integer(value).value
    return Int(k.builder, k.builder.atomic_rmw("xchg", *operands, "seq_cst"))


def _allocate(k: Emitter) -> Int:
    result, _, wanted, *rest = k.parameters
    block = Variable(k.integer(0))
    is_in_range = k.builder.and_(k.integer(_SMALLEST) <= wanted, wanted < _LARGEST)
    # PyTorch's profiler hears only from its own allocator.
    with k.when(is_in_range), k.when((k.call(_read(k, "is_profiling")) & 1).eq(0)), _holes(k):
        block.set(_take(k, wanted.ceil_divide(_HEADER) * _HEADER + _HEADER))
    with k.when(block.get().eq(0)):
        k.hand_over(_read(k, "allocate"), result, _read(k, "allocator"), wanted, *rest)
    data = block.get() + _HEADER
    for at, word in enumerate(CpuAllocator.result(data, _read(k, "free"), _read(k, "device"))):
        k.set_word(result, at, word)
    return result


def _free(k: Emitter) -> None:
    """Kernels that allocate for themselves free everything here, whichever allocator gave it."""
    data, *rest = k.parameters
    with k.when(k.builder.or_(data < _BASE, _read(k, "end") <= data)):
        k.hand_over(_read(k, "deleter"), data, *rest)
    block, first, is_pushed = data - _HEADER, Variable(k.integer(0)), Variable(k.integer(0))
    with k.loop(lambda: is_pushed.get().eq(0)):
        k.set_word(block, _NEXT, expected := first.get())
        place = k.pointer(_place(k, "freed"))
        outcome = k.builder.cmpxchg(place, expected.value, block.value, "seq_cst")
        first.set(Int(k.builder, k.builder.extract_value(outcome, 0)))
        is_pushed.set(k.integer(1).where(k.builder.extract_value(outcome, 1), 0))


def _deleter(k: Emitter) -> Int:
    return _read(k, "free")


def _release(k: Emitter) -> None:
    with _holes(k), _each_block(k, _read(k, "next")) as hole:
        start = (hole + _HEADER).ceil_divide(_PAGE) * _PAGE
        stop = (hole + k.word(hole, _SIZE)) // _PAGE * _PAGE
        k.call(_read(k, "madvise"), start, stop - start, mmap.MADV_DONTNEED)


@contextmanager
def _holes(k: Emitter) -> Iterator[None]:
    """The block has the list to itself, and up to date. It is skipped if another thread has it."""
    with k.when(_exchange(k, "is_busy", 1).eq(0)):
        with _each_block(k, _exchange(k, "freed", 0)) as block:
            _insert(k, block)
        yield
        _exchange(k, "is_busy", 0)


@contextmanager
def _each_block(k: Emitter, first: Int) -> Iterator[Int]:
    following = Variable(first)
    with k.loop(lambda: k.integer(0) < following.get()):
        block = following.get()
        following.set(k.word(block, _NEXT))
        yield block


def _search(k: Emitter, is_sought: Callable[[Int], ir.Value]) -> tuple[Int, Int]:
    """The hole before the first that is sought, and that one, or 0 if there is none."""
    before, hole = Variable(k.integer(_BASE)), Variable(k.integer(0))
    following = Variable(_read(k, "next"))
    with k.loop(lambda: k.integer(0) < following.get()):
        each = following.get()
        is_found = is_sought(each)
        before.set(before.get().where(is_found, each))
        hole.set(each.where(is_found, 0))
        following.set(k.integer(0).where(is_found, k.word(each, _NEXT)))
    return before.get(), hole.get()


def _insert(k: Emitter, block: Int) -> None:
    """Makes the block a hole, joined with any that it touches."""
    before, after = _search(k, lambda hole: block < hole)
    for low, high in ((block, after), (before, block)):
        k.set_word(low, _NEXT, high)
        with k.when((low + k.word(low, _SIZE)).eq(high)):
            k.set_word(low, _SIZE, k.word(low, _SIZE) + k.word(high, _SIZE))
            k.set_word(low, _NEXT, k.word(high, _NEXT))


def _take(k: Emitter, size: Int) -> Int:
    """A block of at least this size, or 0. A rest that nothing could use goes with it."""
    before, hole = _search(k, lambda hole: size <= k.word(hole, _SIZE))
    with k.builder.if_else(hole.eq(0)) as (missed, found):
        with missed:
            k.set_word(_place(k, "missed"), 0, _read(k, "missed") + size)
        with found:
            k.set_word(before, _NEXT, k.word(hole, _NEXT))
            rest, left = hole + size, k.word(hole, _SIZE) - size
            with k.when(k.integer(_SMALLEST) < left):
                k.set_word(rest, _SIZE, left)
                k.set_word(rest, _NEXT, k.word(hole, _NEXT))
                k.set_word(before, _NEXT, rest)
                k.set_word(hole, _SIZE, size)
    return hole
