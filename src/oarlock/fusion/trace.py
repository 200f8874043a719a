"""Collects what a schedule must compute, and fuses each sweep into the one that feeds it."""

from __future__ import annotations

import array
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from oarlock.backends.cpu.kernels import lookup
from oarlock.backends.cpu.kernels.sweep import REDUCTIONS, Step
from oarlock.backends.cpu.native.emitter import LANES
from oarlock.backends.cpu.native.jit import Kernel, compiled
from oarlock.backends.cpu.native.launcher import words
from oarlock.backends.cpu.products import Matrices, Product
from oarlock.fusion.memory import (
    Access,
    Buffer,
    Declined,
    Layers,
    axes_by_stride,
    innermost,
    walk_of,
)
from oarlock.fusion.sweeps import Sweep
from oarlock.fusion.terms import Source, Term, read

_F32 = torch.float32
_Kept = TypeVar("_Kept")
# An address is not known until a run, so a job holds a token. This one's bits are those of a NaN
# that no arithmetic makes, and of an integer beyond any size.
FIRST_TOKEN = 0x7FF5 << 48


@dataclass(eq=False)
class Call:
    """A kernel that fuses with nothing."""

    kernel: Kernel
    arguments: Sequence[int]
    tasks: int
    elements: int
    reads: list[Buffer]
    writes: list[Buffer]
    labels: list[object]


class Trace:
    """Its tensors are on the `meta` device, but for constants, and any view of one will do.

    Two writes to one buffer must not overlap, unless the second also reads it.
    """

    def __init__(self) -> None:
        self.launches: list[Sweep | Call] = []
        self.checks: list[Call] = []  # They run before anything else.
        self.inputs: list[Buffer] = []
        self.places: list[tuple[Buffer | None, int]] = []  # What each token stands for.
        self.label: object = None  # A profile shows a launch by the labels of its parts.
        self._buffers: dict[torch.UntypedStorage, Buffer] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._last_barrier = -1

    # Arrays

    def input(self, like: torch.Tensor) -> torch.Tensor:
        x = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
        self.inputs.append(self._allocated(x))
        self.inputs[-1].is_input = True
        return x

    def empty(
        self, shape: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None
    ) -> torch.Tensor:
        """`order` lists the axes from outermost in memory to innermost."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], size = size, size * shape[axis]
        return self._allocated(
            torch.empty_strided(shape, strides, dtype=dtype, device="meta")
        ).tensor

    def _allocated(self, x: torch.Tensor) -> Buffer:
        if not x.numel():
            raise Declined
        storage = x.untyped_storage()
        self._buffers[storage] = Buffer(x, storage.nbytes())
        return self._buffers[storage]

    def buffer(self, x: torch.Tensor) -> Buffer:
        if x.untyped_storage() not in self._buffers:
            if not x.is_cpu or x.storage_offset():
                raise Declined
            self._allocated(x)
        return self._buffers[x.untyped_storage()]

    def owns(self, x: torch.Tensor) -> bool:
        """False for the result of a view function that had to copy."""
        return x.untyped_storage() in self._buffers

    def remembered(self, name: Hashable, x: torch.Tensor, make: Callable[[], _Kept]) -> _Kept:
        """`make()`, unless it was made from these contents of `x` before."""
        buffer = self.buffer(x)
        key = name, buffer, buffer.writes, x.storage_offset(), x.shape, x.stride()
        if key not in self._remembered:
            self._remembered[key] = make()
        return self._remembered[key]

    # Sweeps

    def evaluate(self, value: Term, dtype: torch.dtype = _F32) -> torch.Tensor:
        """A new array, laid out as the first whole operand is."""
        parts = list(_parts([value]))
        shape = _shape_of(parts)
        model = None if _reduces(parts) else _first_whole(parts, shape)
        result = self.empty(shape, dtype, None if model is None else axes_by_stride(model))
        self.assign((result, value))
        return result

    def per_row(self, value: Term, dtype: torch.dtype = _F32) -> torch.Tensor:
        """`evaluate` for a term that is the same all along each row, without the last axis."""
        result = self.empty(_shape_of(list(_parts([value])))[:-1], dtype)
        self.assign((result[..., None], value))
        return result

    def copy(self, x: torch.Tensor, order: Sequence[int] | None = None) -> torch.Tensor:
        result = self.empty(x.shape, x.dtype, order)
        if x.dtype is torch.int64:
            raise Declined
        self.assign((result, read(x)))
        return result

    def contiguous(self, x: torch.Tensor) -> torch.Tensor:
        return x if x.is_contiguous() else self.remembered("contiguous", x, lambda: self.copy(x))

    def reshape(self, x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        reshaped = x.reshape(shape)
        return reshaped if self.owns(reshaped) else self.contiguous(x).view(shape)

    def assign(self, *pairs: tuple[torch.Tensor, Term]) -> None:
        """Rounds each term and stores it, all in one sweep."""
        self._sweep([(Source(target), value.to(target.dtype)) for target, value in pairs])

    def column_sums(self, value: Term) -> Term:
        """The sum over every axis but the last."""
        layer = self.empty(_shape_of(list(_parts([value])))[-1:], _F32)
        sums = Source(layer, Layers(0, layer.nbytes))
        self._sweep([(sums, value)])
        return Term("load", (), sums)

    def _sweep(self, stores: Sequence[tuple[Source, Term]]) -> None:
        parts, first = list(_parts([value for _, value in stores])), stores[0][0]
        shape = _shape_of(parts, *(target.tensor for target, _ in stores))
        has_rows = _reduces(parts) or first.layers or any(x.picks for x in _sources(parts))
        order: Sequence[int] = range(len(shape))
        if not has_rows:
            order = _loop_order(first.tensor, _first_whole(parts, shape))

        sweep = Sweep(math.prod(shape), shape[-1] if has_rows else None)
        positions: dict[Term, int] = {}
        for part in parts:
            attribute = part.attribute
            if part.name == "load":
                attribute = self._access(attribute, shape, order)
            operands = tuple(positions[each] for each in part.operands)
            positions[part] = sweep.step(Step(part.name, operands, attribute))
        sweep.stores = {self._access(x, shape, order): positions[value] for x, value in stores}
        self._add(sweep)

    def _access(self, source: Source, shape: Sequence[int], order: Sequence[int]) -> Access:
        x = source.tensor.expand(shape)
        picks = source.picks and (self._whole(source.picks[0]), source.picks[1])
        return Access(self.buffer(x), _offset(x), x.dtype, walk_of(x, order), source.layers, picks)

    def _whole(self, x: torch.Tensor) -> Access:
        return self._access(Source(x), x.shape, range(x.ndim))

    # Products

    def product(
        self, left: torch.Tensor, right: torch.Tensor, depth_axes: int = 1, flips: int = 0
    ) -> torch.Tensor:
        """[*batch, *rows, *depth] times [*batch, *depth, columns], in float32.

        The right operand is read backwards along its first `flips` axes of depth.
        """
        batch_axes = right.ndim - depth_axes - 1
        outer, depth = left.shape[:-depth_axes], left.shape[-depth_axes:]
        if right.shape[:-1] != (*outer[:batch_axes], *depth):
            raise Declined
        batch, rows = range(batch_axes), range(batch_axes, len(outer))
        product = Product(
            self._matrices(left, batch, rows, range(len(outer), left.ndim)),
            self._matrices(right, batch, [-1], range(batch_axes, right.ndim - 1), flips),
            batches=outer[:batch_axes].numel(),
            rows=outer[batch_axes:].numel(),
            columns=right.size(-1),
            depth=depth.numel(),
        )
        if not product.right.can_be_packed:
            return self.product(left, self.contiguous(right), depth_axes, flips)
        if not product.can_read_left:
            return self.product(self.contiguous(left), right, depth_axes, flips)
        result = self.empty([*outer, product.columns], _F32)
        sweep = Sweep(result.numel(), product.columns, product)
        sweep.stores[self._whole(result)] = sweep.step(Step("sums"))
        self._add(sweep)
        return result

    def _matrices(
        self,
        x: torch.Tensor,
        batch: Sequence[int],
        lines: Sequence[int],
        depth: Sequence[int],
        flips: int = 0,
    ) -> Matrices:
        if x.dtype not in (_F32, torch.float16, torch.bfloat16):
            raise Declined
        flipped = walk_of(x, depth[:flips])
        offset = _offset(x) + sum((size - 1) * stride for size, stride in flipped)
        depths = tuple((size, -stride) for size, stride in flipped) + walk_of(x, depth[flips:])
        return Matrices(
            self.buffer(x), offset, x.dtype, walk_of(x, batch), walk_of(x, lines), depths
        )

    # Other kernels. With `empty`, these make a trace a `Runner`.

    def address(self, x: torch.Tensor | Buffer | None, offset: int = 0) -> int:
        """A token. None stands for the arena, whose first word stops the run if it is set."""
        is_tensor = isinstance(x, torch.Tensor)
        self.places.append((self.buffer(x), _offset(x)) if is_tensor else (x, offset))  # type: ignore[arg-type]
        return FIRST_TOKEN + len(self.places) - 1

    def launch(
        self,
        kernel: Kernel,
        arguments: bytes,
        *,
        tasks: int,
        elements: int = 0,
        writes: Sequence[torch.Tensor] = (),
    ) -> None:
        job = array.array("q", arguments)
        places = [self.places[at] for x in job if 0 <= (at := x - FIRST_TOKEN) < len(self.places)]
        reads = [buffer for buffer, _ in places if buffer is not None]
        self._add(Call(kernel, job, tasks, elements, reads, [*map(self.buffer, writes)], []))

    def check_range(self, ids: torch.Tensor, limit: int, exempt: int = 0) -> None:
        """Makes the run do nothing at all, unless each id is in `range(limit)` or is `exempt`."""
        if ids.dtype is not torch.int64 or not ids.is_contiguous() or not self.buffer(ids).is_input:
            raise Declined

        def add() -> None:
            job = lookup.Range(self.address(ids), ids.numel(), limit, exempt, self.address(None))
            arguments = array.array("q", words(*job))
            self.checks.append(Call(compiled(lookup.check_range), arguments, 1, 0, [], [], []))

        self.remembered(("checked", limit, exempt), ids, add)

    def _add(self, launch: Sweep | Call) -> None:
        launch.labels.append(self.label)
        reads, writes = launch.reads, launch.writes
        # The latest launch that this one must follow. It may move up to there, and no further.
        conflicts = [each.last_write for each in reads] + [x.last_use for x in writes if x in reads]
        at = max(conflicts, default=-1)
        # Inputs may share memory, so nothing crosses a write to one.
        is_barrier = any(each.is_input for each in writes)
        host = self.launches[at] if at > self._last_barrier and not is_barrier else None
        if not (isinstance(host, Sweep) and isinstance(launch, Sweep) and host.absorb(launch)):
            at = len(self.launches)
            self.launches.append(launch)
        for buffer in (*reads, *writes):
            buffer.last_use = max(buffer.last_use, at)
        for buffer in writes:
            buffer.last_write, buffer.writes = max(buffer.last_write, at), buffer.writes + 1
        if is_barrier:
            self._last_barrier = at


def _offset(x: torch.Tensor) -> int:
    return int(x.storage_offset()) * x.itemsize


def _parts(values: Sequence[Term]) -> Iterator[Term]:
    """Each term that these are made of, once, after its operands."""
    seen: set[Term] = set()

    def visit(value: Term) -> Iterator[Term]:
        if value not in seen:
            seen.add(value)
            for operand in value.operands:
                yield from visit(operand)
            yield value

    for value in values:
        yield from visit(value)


def _sources(parts: Sequence[Term]) -> list[Source]:
    return [each.attribute for each in parts if each.name == "load"]


def _reduces(parts: Sequence[Term]) -> bool:
    return any(each.name in REDUCTIONS for each in parts)


def _shape_of(parts: Sequence[Term], *others: torch.Tensor) -> tuple[int, ...]:
    return np.broadcast_shapes(*(x.shape for x in (*others, *(x.tensor for x in _sources(parts)))))


def _loop_order(target: torch.Tensor, source: torch.Tensor | None) -> list[int]:
    """The source's order lets a sweep fuse with what made it. Where that would scatter the stores,
    the target's is better, unless its rows would be too short for a vector."""
    order = axes_by_stride(target)
    if source is None:
        return order
    is_short = innermost(walk_of(source, order))[0] < LANES
    return (
        axes_by_stride(source) if is_short or axes_by_stride(source)[-1:] == order[-1:] else order
    )


def _first_whole(parts: Sequence[Term], shape: Sequence[int]) -> torch.Tensor | None:
    tensors = (each.tensor for each in _sources(parts))
    return next((x for x in tensors if x.shape == shape and 0 not in x.stride()), None)
