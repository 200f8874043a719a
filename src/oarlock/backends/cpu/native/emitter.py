"""Writes a kernel: memory access and control flow, over the values of `values`.

A kernel is a function `worker(job)`. A job is an array of 8-byte words: the next task, the number
of tasks, then the kernel's arguments. Each thread takes tasks until none is left, so any number
of threads can run one job, and a task's result does not depend on which of them ran it.

A routine is a function of a few integers, which a kernel calls by its address. Parts that vary
independently are then compiled once each, and not once for each combination.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from llvmlite import ir

from oarlock.backends.cpu.native.formats import FORMATS
from oarlock.backends.cpu.native.llvm import (
    F32,
    I8,
    I16,
    I32,
    I64,
    constant,
    intrinsic,
    lanes_of,
    shuffled,
    splat,
    suffix,
)
from oarlock.backends.cpu.native.values import Floats, Int, Ints
from oarlock.kernels import host

# One AVX-512 register. LLVM splits it into two for AVX2 and four for NEON, so sums are taken in
# the same order on every host.
LANES = 16
ENTRY_POINT = "worker"
WORD = 8
_ROUTINE = ir.FunctionType(I64, [I64] * 8)
_PREFETCH_BYTES, CACHE_LINE_BYTES = 2048, 64

_Value = TypeVar("_Value", Int, Floats)
_POINTER = ir.PointerType()


@dataclass(frozen=True)
class Span:
    """One vector of consecutive elements from `start`. With a mask, only the first `count`
    exist."""

    start: Int
    mask: ir.Value | None = None
    count: Int | int | None = None

    @property
    def is_single(self) -> bool:
        """Such an element is moved as a scalar: LLVM's optimiser can abort on a vector of one."""
        return isinstance(self.count, int) and self.count == 1

    def at(self, start: Int) -> Span:
        return Span(start, self.mask, self.count)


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
    """What a kernel's body is written with. `task` is the index of the task to do.

    A body may set `lanes`, before it makes a vector. A routine has `parameters` and no task.
    """

    lanes = LANES
    parameters: Sequence[Int] = ()

    def __init__(self, builder: ir.IRBuilder, task: Int, arguments: Int) -> None:
        self.builder, self.task, self.arguments = builder, task, arguments

    def integer(self, number: int) -> Int:
        return Int(self.builder, I64(number))

    def floats(self, number: float) -> Floats:
        return Floats(self.builder, constant(ir.VectorType(F32, self.lanes), number))

    def repeated(self, number: Int) -> Floats:
        """An integer as a float, in every lane."""
        single = self.builder.sitofp(number.value, F32)
        return Floats(self.builder, splat(self.builder, single, self.lanes))

    def indices(self, start: Int) -> Ints:
        """`start` and the integers after it, as int32."""
        first = splat(self.builder, self.builder.trunc(start.value, I32), self.lanes)
        return Ints(self.builder, self.builder.add(first, first.type(list(range(self.lanes)))))

    # Memory

    def pointer(self, address: Int) -> ir.Value:
        return self.builder.inttoptr(address.value, _POINTER)

    def word(self, address: Int, index: Int | int = 0, dtype: torch.dtype = torch.int64) -> Int:
        """An integer from an array of them."""
        pointer = self.pointer(address + index * dtype.itemsize)
        stored = self.builder.load(pointer, typ=FORMATS[dtype].stored)
        return Int(self.builder, self.builder.sext(stored, I64))

    def number(self, address: Int, index: Int | int = 0) -> Floats:
        """A Python float from a job's words, in float32."""
        return self.element(address, torch.float64, index).single()

    def record(self, layout: Any, address: Int) -> Any:
        """The NamedTuple `layout`, whose fields are ints and floats, read from words."""
        kinds = typing.get_type_hints(layout).values()
        read: dict[type, Callable[..., Any]] = {int: self.word, float: self.number}
        return layout(*(read[kind](address, index) for index, kind in enumerate(kinds)))

    def set_word(self, address: Int, index: Int | int, value: Int) -> None:
        self.builder.store(value.value, self.pointer(address + index * WORD))

    def element(self, array: Int, dtype: torch.dtype, index: Int | int = 0) -> Any:
        """One element of an array, in every lane: `Floats`, or `Ints` for an integer dtype."""
        pointer = self.pointer(array + index * dtype.itemsize)
        stored = self.builder.load(pointer, typ=FORMATS[dtype].stored)
        return self._decoded(splat(self.builder, stored, self.lanes), dtype)

    def set_element(
        self, array: Int, dtype: torch.dtype, index: Int | int, value: Any, is_exact: bool = False
    ) -> None:
        """Stores the first lane."""
        stored = self._encoded(value.value, dtype, is_exact)
        self.store_bits(array, dtype, Span(self.integer(0) + index, count=1), stored)

    def load(self, array: Int, dtype: torch.dtype, span: Span, missing: float = 0) -> Any:
        loaded = self._decoded(self.load_bits(array, dtype, span), dtype)
        return loaded if span.mask is None or not missing else loaded.where(span.mask, missing)

    def load_bits(self, array: Int, dtype: torch.dtype, span: Span) -> ir.Value:
        """The elements as they are stored, with zeros for missing ones."""
        type_ = ir.VectorType(FORMATS[dtype].stored, self.lanes)
        address = array + span.start * dtype.itemsize
        if span.is_single:
            first = self.builder.load(self.pointer(address), "", 1, type_.element)
            return self.builder.insert_element(type_(None), first, I32(0))
        if isinstance(span.count, int):
            few = self._read(address, ir.VectorType(type_.element, span.count), None)
            lanes = ir.VectorType(I32, self.lanes)([min(n, span.count) for n in range(self.lanes)])
            return self.builder.shuffle_vector(few, few.type(None), lanes)
        if span.count is not None and type_.element == I16 and host.masks_only_words():
            return self._read_in_pairs(address, type_, span.mask, span.count)
        return self._read(address, type_, span.mask)

    def store(
        self, array: Int, dtype: torch.dtype, span: Span, value: Any, is_exact: bool = False
    ) -> None:
        """`is_exact` promises that `value` needs no rounding."""
        self.store_bits(array, dtype, span, self._encoded(value.value, dtype, is_exact))

    def store_bits(self, array: Int, dtype: torch.dtype, span: Span, stored: ir.Value) -> None:
        address = array + span.start * dtype.itemsize
        if span.is_single:
            self._write(address, self.builder.extract_element(stored, I32(0)), None)
        elif isinstance(span.count, int):
            self._write(address, shuffled(self.builder, stored, range(span.count)), None)
        else:
            self._write(address, stored, span.mask)

    def gather(self, array: Int, dtype: torch.dtype, span: Span, stride: Int) -> Any:
        """`load`, of elements that are `stride` bytes apart."""
        type_ = ir.VectorType(FORMATS[dtype].stored, self.lanes)
        pointers, mask = self._spread(array, span, stride)
        name = f"llvm.masked.gather.{suffix(type_)}.v{self.lanes}p0"
        stored = intrinsic(self.builder, name, type_, pointers, I32(1), mask, type_(None))
        return self._decoded(stored, dtype)

    def scatter(self, array: Int, dtype: torch.dtype, span: Span, stride: Int, value: Any) -> None:
        stored = self._encoded(value.value, dtype, is_exact=False)
        pointers, mask = self._spread(array, span, stride)
        name = f"llvm.masked.scatter.{suffix(stored.type)}.v{self.lanes}p0"
        intrinsic(self.builder, name, ir.VoidType(), stored, pointers, I32(1), mask)

    def _spread(self, array: Int, span: Span, stride: Int) -> tuple[ir.Value, ir.Value]:
        builder, lanes = self.builder, self.lanes
        first = splat(builder, (array + span.start * stride).value, lanes)
        steps = builder.mul(splat(builder, stride.value, lanes), first.type(list(range(lanes))))
        pointers = builder.inttoptr(builder.add(first, steps), lanes_of(first, _POINTER))
        return pointers, span.mask or constant(lanes_of(first, ir.IntType(1)), 1)

    def load_nibbles(self, array: Int, span: Span) -> Ints:
        """Numbers below 16, from two to a byte with the first in its lower half."""
        builder, type_ = self.builder, ir.VectorType(I8, self.lanes // 2)
        pairs = self._read(array + span.start // 2, type_, self._byte_mask(span))
        pairs = builder.zext(pairs, lanes_of(pairs, I16))
        spread = builder.or_(pairs, builder.shl(pairs, constant(pairs.type, 4)))
        nibbles = builder.and_(spread, constant(pairs.type, 0x0F0F))
        return self._decoded(builder.bitcast(nibbles, ir.VectorType(I8, self.lanes)), torch.uint8)

    def store_nibbles(self, array: Int, span: Span, value: Ints) -> None:
        builder = self.builder
        nibbles = builder.trunc(value.value, lanes_of(value.value, I8))
        spread = builder.bitcast(nibbles, ir.VectorType(I16, self.lanes // 2))
        pairs = builder.or_(spread, builder.lshr(spread, constant(spread.type, 4)))
        stored = builder.trunc(pairs, lanes_of(pairs, I8))
        self._write(array + span.start // 2, stored, self._byte_mask(span))

    def stream(self, array: Int, dtype: torch.dtype, span: Span) -> Any:
        """`load`, for a sweep of more memory than the caches hold.

        The hardware's prefetcher stops at each page boundary, so this asks for what lies ahead.
        """
        ahead = array + (span.start * dtype.itemsize + _PREFETCH_BYTES)
        self.prefetch(ahead, self.lanes * dtype.itemsize)
        return self.load(array, dtype, span)

    def prefetch(self, address: Int, size: int) -> None:
        """Asks for `size` bytes to be cached. An address outside every array is harmless."""
        for_reading, into_every_cache, is_data = I32(0), I32(3), I32(1)
        for offset in range(0, size, CACHE_LINE_BYTES):
            arguments = (self.pointer(address + offset), for_reading, into_every_cache, is_data)
            intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)

    def scratch(self, size: int) -> Int:
        """The address of a few bytes on this thread's stack. For more, see `workspace`."""
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(I8, size)
        memory.align = CACHE_LINE_BYTES
        return Int(self.builder, self.builder.ptrtoint(memory, I64))

    def _encoded(self, value: ir.Value, dtype: torch.dtype, is_exact: bool) -> ir.Value:
        format_ = FORMATS[dtype]
        return ((is_exact and format_.truncate) or format_.encode)(self.builder, value)

    def _decoded(self, stored: ir.Value, dtype: torch.dtype) -> Any:
        kind = Floats if dtype.is_floating_point else Ints
        return kind(self.builder, FORMATS[dtype].decode(self.builder, stored))

    def _read(self, address: Int, type_: ir.VectorType, mask: ir.Value | None) -> ir.Value:
        if mask is None:
            return self.builder.load(self.pointer(address), "", 1, type_)
        name = f"llvm.masked.load.{suffix(type_)}.p0"
        return intrinsic(
            self.builder, name, type_, self.pointer(address), I32(1), mask, type_(None)
        )

    def _read_in_pairs(
        self, address: Int, type_: ir.VectorType, mask: ir.Value, count: Int
    ) -> ir.Value:
        """LLVM would branch for each 16-bit element. The last is read alone, as it may be odd."""
        builder, lanes = self.builder, type_.count
        has_pair = shuffled(builder, mask, range(1, lanes, 2))
        pairs = builder.bitcast(
            self._read(address, ir.VectorType(I32, lanes // 2), has_pair), type_
        )
        last = (address + (count.minimum(lanes) - 1) * 2).where(
            self.integer(0) < count, self.scratch(2)
        )
        alone = splat(builder, builder.load(self.pointer(last), "", 1, I16), lanes)
        is_alone = builder.xor(mask, shuffled(builder, mask, [n | 1 for n in range(lanes)]))
        return builder.select(is_alone, alone, pairs)

    def _write(self, address: Int, stored: ir.Value, mask: ir.Value | None) -> None:
        if mask is None:
            self.builder.store(stored, self.pointer(address), align=1)
        else:
            name = f"llvm.masked.store.{suffix(stored.type)}.p0"
            intrinsic(
                self.builder, name, ir.VoidType(), stored, self.pointer(address), I32(1), mask
            )

    def _byte_mask(self, span: Span) -> ir.Value | None:
        return span.mask and shuffled(self.builder, span.mask, range(0, self.lanes, 2))

    # Control flow

    def either(self, condition: ir.Value) -> Iterator[bool]:
        """The `for` body is emitted twice, and is told whether the condition holds."""
        with self.builder.if_else(condition) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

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
    def each(self, start: Int | int, stop: Int, step: Int | int = 1) -> Iterator[Int]:
        """A counted loop around the block."""
        index = Variable(self.integer(0) + start)
        with self.loop(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def unrolled(self, stop: Int, copies: int) -> Iterator[Int]:
        """Counts from 0. The `for` body is emitted `copies` times, and again for any rest."""
        whole = stop // copies * copies
        with self.each(0, whole, copies) as first:
            yield from (first + at for at in range(copies))
        with self.each(whole, stop) as index:
            yield index

    def spans(self, start: Int, stop: Int, rest: int | None = None) -> Iterator[Span]:
        """Covers a range. The `for` body is emitted for whole vectors, and again for any rest.

        `rest` is how many elements that has if it has any. Knowing it saves slow masked moves.
        """
        whole = start + (stop - start) // self.lanes * self.lanes
        with self.each(start, whole, self.lanes) as index:
            yield Span(index)
        if rest is None:
            with self.when(whole < stop):
                yield self.span_before(whole, stop)
        elif rest:
            with self.when(whole < stop):
                yield Span(whole, self.indices(self.integer(0)) < rest, rest)

    def span_before(self, start: Int, stop: Int) -> Span:
        return Span(start, self.indices(start - stop) < 0, stop - start)

    def call(self, routine: Int, *arguments: Int | int) -> Int:
        """Calls a routine or a C function, and gives what it returned, if anything."""
        padded = [*arguments, *[0] * (len(_ROUTINE.args) - len(arguments))]
        function = self.builder.inttoptr(routine.value, _ROUTINE.as_pointer())
        return Int(self.builder, self.builder.call(function, [*map(routine.coerce, padded)]))

    def hand_over(self, function: Int, *arguments: Int) -> None:
        """Ends a routine by jumping to a function, which may therefore throw a C++ exception."""
        result = self.call(function, *arguments).value
        result.tail = "musttail"
        self.builder.ret(result)

    def bisect(self, count: Int, is_before: Callable[[Int], ir.Value]) -> Int:
        """How many of `count` sorted items are before a point."""
        low, high = Variable(self.integer(0)), Variable(count)
        with self.loop(lambda: low.get() < high.get()):
            middle = (low.get() + high.get()) // 2
            goes_up = is_before(middle)
            low.set((middle + 1).where(goes_up, low.get()))
            high.set(high.get().where(goes_up, middle))
        return low.get()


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


def emit_routine(body: Callable[[Emitter], Int | None]) -> str:
    """The LLVM text of a routine that runs `body` once, and returns what that gives."""
    module = ir.Module()
    routine = ir.Function(module, _ROUTINE, ENTRY_POINT)
    builder = ir.IRBuilder(routine.append_basic_block())
    emitter = Emitter(builder, Int(builder, I64(0)), Int(builder, I64(0)))
    emitter.parameters = [Int(builder, each) for each in routine.args]
    builder.ret((body(emitter) or emitter.integer(0)).value)
    return str(module)
