"""Writes a kernel: memory access and control flow, over the values of `values`.

A kernel is a function `worker(job)`. A job is an array of 8-byte words: the next task, the number
of tasks, then the kernel's arguments. Each thread takes tasks until none is left, so any number
of threads can run one job, and a task's result does not depend on which of them ran it.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from llvmlite import ir

from oarlock.kernels.native.formats import FORMATS
from oarlock.kernels.native.values import (
    F32,
    I32,
    I64,
    LANES,
    Floats,
    Int,
    constant,
    intrinsic,
    splat,
    suffix,
    vector,
)

ENTRY_POINT = "worker"
WORD = 8
_PREFETCH_BYTES = 2048

_Value = TypeVar("_Value", Int, Floats)
_POINTER = ir.PointerType()


@dataclass(frozen=True)
class Span:
    """`LANES` consecutive elements from `start`. With a mask, only some of them exist."""

    start: Int
    mask: ir.Value | None = None


class Variable(Generic[_Value]):
    """A value that a loop changes. LLVM keeps it in a register."""

    def __init__(self, initial: _Value) -> None:
        self._kind: type[_Value] = type(initial)
        self._builder, self._type = initial.builder, initial.value.type
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(self._type)
        self.set(initial)

    def get(self) -> _Value:
        return self._kind(self._builder, self._builder.load(self._slot, typ=self._type))

    def set(self, value: _Value) -> None:
        self._builder.store(value.value, self._slot)


class Emitter:
    """What a kernel's body is written with. `task` is the index of the task to do."""

    def __init__(self, builder: ir.IRBuilder, task: Int, arguments: Int) -> None:
        self.builder, self.task, self.arguments = builder, task, arguments

    def integer(self, number: int) -> Int:
        return Int(self.builder, I64(number))

    def floats(self, number: float) -> Floats:
        return Floats(self.builder, constant(F32, number))

    # Memory

    def word(self, address: Int, index: Int | int = 0) -> Int:
        """An int64 from an array of them."""
        return Int(self.builder, self.builder.load(self._at(address + index * WORD), typ=I64))

    def number(self, address: Int, index: Int | int = 0) -> Floats:
        """A Python float from a job's words, in float32."""
        return self.element(address, torch.float64, index).single()

    def record(self, layout: Any, address: Int) -> Any:
        """The NamedTuple `layout`, whose fields are ints and floats, read from words."""
        kinds = typing.get_type_hints(layout).values()
        read = {int: self.word, float: self.number}
        return layout(*(read[kind](address, index) for index, kind in enumerate(kinds)))

    def element(self, array: Int, dtype: torch.dtype, index: Int | int = 0) -> Floats:
        """One element of an array, in every lane."""
        format_ = FORMATS[dtype]
        stored = self.builder.load(self._at(array + index * dtype.itemsize), typ=format_.stored)
        return Floats(self.builder, format_.decode(self.builder, splat(self.builder, stored)))

    def set_element(self, array: Int, dtype: torch.dtype, index: Int | int, value: Floats) -> None:
        """Stores the first lane."""
        stored = FORMATS[dtype].encode(self.builder, value.value)
        first = self.builder.extract_element(stored, I32(0))
        self.builder.store(first, self._at(array + index * dtype.itemsize))

    def load(self, array: Int, dtype: torch.dtype, span: Span, missing: float = 0) -> Floats:
        builder, format_ = self.builder, FORMATS[dtype]
        type_, pointer = vector(format_.stored), self._at(array + span.start * dtype.itemsize)
        if span.mask is None:
            return Floats(builder, format_.decode(builder, builder.load(pointer, "", 1, type_)))
        name = f"llvm.masked.load.{suffix(type_)}.p0"
        stored = intrinsic(builder, name, type_, pointer, I32(1), span.mask, type_(None))
        return Floats(builder, format_.decode(builder, stored)).where(span.mask, missing)

    def store(self, array: Int, dtype: torch.dtype, span: Span, value: Floats) -> None:
        stored = FORMATS[dtype].encode(self.builder, value.value)
        pointer = self._at(array + span.start * dtype.itemsize)
        if span.mask is None:
            self.builder.store(stored, pointer, align=1)
        else:
            name = f"llvm.masked.store.{suffix(stored.type)}.p0"
            intrinsic(self.builder, name, ir.VoidType(), stored, pointer, I32(1), span.mask)

    def stream(self, array: Int, dtype: torch.dtype, span: Span) -> Floats:
        """`load`, for a sweep of more memory than the caches hold.

        The hardware's prefetcher stops at each page boundary, so this asks for what lies ahead.
        Asking for an address past the array's end is harmless.
        """
        ahead = self._at(array + (span.start * dtype.itemsize + _PREFETCH_BYTES))
        for_reading, into_every_cache, is_data = I32(0), I32(3), I32(1)
        arguments = (ahead, for_reading, into_every_cache, is_data)
        intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)
        return self.load(array, dtype, span)

    def rounded(self, value: Floats, dtype: torch.dtype) -> Floats:
        """What storing `value` as `dtype` and loading it again would give."""
        builder, format_ = self.builder, FORMATS[dtype]
        return Floats(builder, format_.decode(builder, format_.encode(builder, value.value)))

    def _at(self, address: Int) -> ir.Value:
        return self.builder.inttoptr(address.value, _POINTER)

    # Control flow

    def when(self, condition: ir.Value) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition)

    @contextmanager
    def loop(self, condition: Callable[[], ir.Value]) -> Iterator[None]:
        """A while loop around the block."""
        test, body, done = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition(), body, done)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(done)

    @contextmanager
    def each(self, start: Int, stop: Int, step: int = 1) -> Iterator[Int]:
        """A counted loop around the block."""
        index = Variable(start)
        with self.loop(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def spans(self, start: Int, stop: Int) -> Iterator[Span]:
        """Covers a range. The `for` body is emitted twice: for whole vectors, and for the rest."""
        whole = start + (stop - start) // LANES * LANES
        with self.each(start, whole, LANES) as index:
            yield Span(index)
        with self.when(whole < stop):
            lanes = ir.Constant(vector(I64), list(range(LANES)))
            left = splat(self.builder, (stop - whole).value)
            yield Span(whole, self.builder.icmp_signed("<", lanes, left))


def emit(body: Callable[[Emitter], None]) -> str:
    """The LLVM text of a worker that runs `body` for each task that it takes."""
    module = ir.Module()
    worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [_POINTER]), ENTRY_POINT)
    builder = ir.IRBuilder(worker.append_basic_block())
    job = Int(builder, builder.ptrtoint(worker.args[0], I64))
    emitter = Emitter(builder, Int(builder, I64(0)), job + 2 * WORD)
    task_count = emitter.word(job, 1)

    def take_task() -> ir.Value:
        emitter.task = Int(builder, builder.atomic_rmw("add", worker.args[0], I64(1), "monotonic"))
        return emitter.task < task_count

    with emitter.loop(take_task):
        body(emitter)
    builder.ret_void()
    return str(module)
