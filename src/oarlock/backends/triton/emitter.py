"""Writes a kernel's source, and hands it to Triton."""

from __future__ import annotations

import functools
import hashlib
import linecache
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from oarlock.backends.triton.values import Body, Floats, Ints, Value

# The noise and the codes rely on integers that wrap around.
OPTIONS = {"num_warps": 8, "sanitize_overflow": False}
# The bytes that one instruction can move, from an address that is a multiple of them.
ALIGNMENT = 16
_IN_MEMORY = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "int16",
    torch.int64: "int64",
    torch.int32: "int32",
    torch.int8: "int8",
    torch.uint8: "uint8",
}


class Span(NamedTuple):
    """The elements at `start + offsets`, where `mask` holds."""

    start: Ints
    offsets: Ints
    mask: Value


@dataclass(frozen=True)
class Array:
    """A pointer. Elements come and go as float32 or as integers, whatever their `dtype`."""

    pointer: Value
    dtype: torch.dtype

    def __getitem__(self, index: Span | Ints | int) -> Any:
        k, (pointer, mask) = self.pointer.body, self._at(index)
        loaded = f"tl.load({pointer}, {mask}, 0)" if mask else f"tl.load({pointer})"
        if self.dtype is torch.bfloat16:
            return (k.let(Ints, loaded).int() << 16).view(torch.float32)
        if self.dtype.is_floating_point:
            return k.let(Floats, f"{loaded}.to(tl.float32)")
        return k.let(Ints, loaded) if self.dtype is torch.int64 else k.let(Ints, loaded).int()

    def __setitem__(self, index: Span | Ints | int, value: Any) -> None:
        pointer, mask = self._at(index)
        if self.dtype is torch.bfloat16:
            value = value.to(self.dtype).view(torch.int32) >> 16
        stored = f"{value}.to(tl.{_IN_MEMORY[self.dtype]})"
        self.pointer.body.line(f"tl.store({pointer}, {stored}, {mask})")

    def _at(self, index: Span | Ints | int) -> tuple[Value, Value | None]:
        if isinstance(index, Span):
            return self.pointer + index.start + index.offsets, index.mask
        return self.pointer + index, None


class Emitter(Body):
    """A kernel's body. Its parameters are the tensors that it asks for by name."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: dict[str, torch.dtype] = {}
        self.program = self.let(Ints, "tl.program_id(0).to(tl.int64)")

    def argument(self, name: str, dtype: torch.dtype) -> Array:
        self.parameters[name] = dtype
        return Array(Value(self, name), dtype)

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

    def zeros(self, count: int) -> Floats:
        return self.let(Floats, f"tl.zeros(({count},), tl.float32)")

    def assign(self, variable: Value, value: Value) -> None:
        self.line(f"{variable} = {value}")

    @contextmanager
    def each(self, start: Ints, stop: Ints, step: int) -> Iterator[Ints]:
        """A loop. What was made before it is carried from turn to turn by `assign`."""
        index = start + 0
        self.line(f"while {index} < {stop}:")
        self.depth += 1
        yield index
        self.assign(index, index + step)
        self.depth -= 1


class Kernel:
    """Triton compiles it when it is first launched, and keeps the result on disk."""

    def __init__(self, name: str, k: Emitter) -> None:
        self.parameters = k.parameters
        self.source = "\n".join([f"def {name}({', '.join(k.parameters)}):", *k.lines, ""])
        # Triton reads a function's source through `inspect`.
        file = f"<oarlock {name} {hashlib.sha256(self.source.encode()).hexdigest()[:16]}>"
        linecache.cache[file] = (len(self.source), None, self.source.splitlines(True), file)
        scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
        exec(compile(self.source, file, "exec"), scope)
        # Otherwise an argument at an unusual address would need compiling anew, in mid-step.
        self.function = triton.jit(scope[name], do_not_specialize_on_alignment=list(k.parameters))

    def launch(self, programs: int, arguments: dict[str, torch.Tensor]) -> None:
        if programs:
            tensors = [arguments[name] for name in self.parameters]
            with torch.accelerator.device_index(tensors[0].device.index):
                self.function[(programs,)](*tensors, **OPTIONS)


@functools.cache
def built(write: Callable[..., None], *options: Hashable) -> Kernel:
    """The kernel that `write(emitter, *options)` describes."""
    k = Emitter()
    write(k, *options)
    return Kernel(write.__name__.strip("_"), k)
