"""Writes a kernel's source."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from oarlock.backends.triton import float8
from oarlock.backends.triton.launcher import Kernel, kernel_of
from oarlock.backends.triton.values import Body, Floats, Ints, Value
from oarlock.core.dtypes import FLOAT8_TYPES

# The bytes that one instruction can move, from an address that is a multiple of them.
ALIGNMENT = 16
_IN_MEMORY = {
    torch.float64: "float64",
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "int16",
    **dict.fromkeys(FLOAT8_TYPES, "int8"),
    torch.int64: "int64",
    torch.int32: "int32",
    torch.int8: "int8",
    torch.uint8: "uint8",
    torch.bool: "uint8",
}


class Span(NamedTuple):
    """The elements at `start + offsets`, where `mask` holds."""

    start: Ints
    offsets: Ints
    mask: Value


@dataclass(frozen=True)
class Array:
    """A pointer. Narrow elements come and go as float32 or int32, and bools as masks."""

    pointer: Value
    dtype: torch.dtype

    def __getitem__(self, index: Span | Ints | int) -> Any:
        return self.load(*_parted(index))

    def __setitem__(self, index: Span | Ints | int, value: Any) -> None:
        rounded = value.to(self.dtype) if self.dtype is torch.bfloat16 else value
        self.store(rounded, *_parted(index))

    def load(self, offsets: Sequence[Ints | int], mask: Value | None = None) -> Any:
        """The elements at the sum of `offsets`, and zeros where there is no `mask`."""
        k, pointer = self.pointer.body, sum(offsets, self.pointer)
        loaded = f"tl.load({pointer}, {mask}, 0)" if mask else f"tl.load({pointer})"
        if self.dtype is torch.bfloat16:
            return (k.let(Ints, loaded).int() << 16).view(torch.float32)
        if self.dtype in FLOAT8_TYPES:
            return float8.decoded(k.let(Ints, loaded).int(), self.dtype)
        if self.dtype is torch.bool:
            return k.let(Value, f"{loaded} != 0")
        if self.dtype.is_floating_point:
            return k.let(Floats, loaded if self.dtype.itemsize > 2 else f"{loaded}.to(tl.float32)")
        return k.let(Ints, loaded) if self.dtype is torch.int64 else k.let(Ints, loaded).int()

    def store(self, value: Any, offsets: Sequence[Ints | int], mask: Value | None = None) -> None:
        """For a `value` that is rounded already."""
        if self.dtype is torch.bfloat16:
            value = value.view(torch.int32) >> 16
        elif self.dtype in FLOAT8_TYPES:
            value = float8.encoded(value, self.dtype)
        stored = f"{value}.to(tl.{_IN_MEMORY[self.dtype]})"
        self.pointer.body.line(f"tl.store({sum(offsets, self.pointer)}, {stored}, {mask})")


def _parted(index: Span | Ints | int) -> tuple[list[Ints | int], Value | None]:
    return (
        ([index.start, index.offsets], index.mask) if isinstance(index, Span) else ([index], None)
    )


class Emitter(Body):
    """A kernel's body. Its parameters are the words that it asks for by name."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: dict[str, None] = {}
        self.program = self.let(Ints, "tl.program_id(0).to(tl.int64)")

    def word(self, name: str) -> Ints:
        self.parameters[name] = None
        return self.let(Ints, f"{name}.to(tl.int64)")

    def argument(self, name: str, dtype: torch.dtype, is_aligned: bool = False) -> Array:
        return self.array_at(self.word(name), dtype, is_aligned)

    def kernel(self, name: str, warps: int) -> Kernel:
        return kernel_of(name, tuple(self.parameters), "\n".join(self.lines), warps)

    def array_at(self, address: Ints, dtype: torch.dtype, is_aligned: bool = False) -> Array:
        pointer = f"{address}.to(tl.pointer_type(tl.{_IN_MEMORY[dtype]}))"
        hinted = f"tl.multiple_of({pointer}, {ALIGNMENT})" if is_aligned else pointer
        return Array(self.let(Value, hinted), dtype)

    def span(self, start: Ints, count: Ints, shape: Sequence[int]) -> Span:
        """The first `count` elements, in row-major order, of a tile of one or two axes."""
        offsets = f"tl.arange(0, {shape[-1]})"
        if len(shape) == 2:
            offsets = f"tl.arange(0, {shape[0]})[:, None] * {shape[1]} + {offsets}[None, :]"
        indices = self.let(Ints, offsets)
        return Span(start, indices, indices < count)

    def leave_if(self, condition: Value) -> None:
        self.line(f"if {condition}:")
        self.line("    return")

    def barrier(self) -> None:
        """No thread of the program goes on until all have done their loads and stores so far."""
        self.line("tl.debug_barrier()")

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Any:
        kind = Floats if dtype.is_floating_point else Ints
        return self.let(kind, f"tl.zeros({shape}, tl.{_IN_MEMORY[dtype]})")

    def assign(self, variable: Value, value: Value) -> None:
        self.line(f"{variable} = {value}")

    @contextmanager
    def each(self, start: Ints, stop: Ints | int, step: Ints | int) -> Iterator[Ints]:
        """A loop. What was made before it is carried from turn to turn by `assign`."""
        index = start + 0
        self.line(f"while {index} < {stop}:")
        self.depth += 1
        yield index
        self.assign(index, index + step)
        self.depth -= 1


@functools.cache
def built(write: Callable[..., None], *options: Hashable) -> Kernel:
    """The kernel that `write(emitter, *options)` describes."""
    k = Emitter()
    write(k, *options)
    return k.kernel(write.__name__.strip("_"), warps=8)
