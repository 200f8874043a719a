"""Collects what a schedule must compute, and fuses each sweep into the one that feeds it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch

from oarlock.fusion.backend import Backend
from oarlock.fusion.launches import Call, LibraryCall, RangeCheck
from oarlock.fusion.memory import (
    Access,
    Buffer,
    Declined,
    Layers,
    axes_by_stride,
    innermost,
    offset_of,
    walk_of,
)
from oarlock.fusion.sweeps import Instruction, Producer, Sweep
from oarlock.fusion.terms import (
    INTEGERS,
    READABLE,
    REDUCTIONS,
    Source,
    Term,
    broadcast,
    read,
)

Launch = Sweep | Call | LibraryCall
_F32 = torch.float32
_SMALLEST_BULKY = 1 << 16
_Kept = TypeVar("_Kept")
_made_from: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, torch.Tensor]]
_made_from = WeakKeyDictionary()


class Trace:
    """Its tensors are on the `meta` device, but for constants, and any view of one will do.

    Two writes to one buffer must not overlap, unless the second also reads it.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.launches: list[Launch] = []
        self.checks: list[RangeCheck] = []  # They run before anything else.
        self.inputs: list[Buffer] = []
        self.labels: Sequence[object] = [None]  # A profile shows a launch by those of its parts.
        self._buffers: dict[torch.UntypedStorage, Buffer] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._growths: dict[Hashable, float] = {}  # For the large arrays among those.
        self._last_barrier = -1
        self._pinned_at: int | None = None

    # Arrays

    def input(self, like: torch.Tensor | None) -> torch.Tensor:
        """One that is laid out as `like` is, or with None an opaque one."""
        if like is None:
            x = self.opaque()
        else:
            x = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
            self._allocated(x)
        self.inputs.append(self.buffer(x))
        self.inputs[-1].is_input = True
        return x

    def opaque(self) -> torch.Tensor:
        """Stands for something that library calls hand to each other."""
        x = self.empty([], torch.uint8)
        self.buffer(x).is_opaque = True
        return x

    def constant(self, values: Any, dtype: torch.dtype) -> torch.Tensor:
        x = torch.as_tensor(values, dtype=dtype, device=self.backend.device).clone()
        return self._allocated(x).tensor

    def frozen(self, x: torch.Tensor) -> torch.Tensor:
        """A constant in the memory of `x`, which must never change."""
        if not self.owns(x):
            self._allocated(x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0))
        if self.buffer(x).tensor.dtype is not x.dtype:
            raise Declined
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
        if not self.owns(x):
            raise Declined
        return self._buffers[x.untyped_storage()]

    def owns(self, x: torch.Tensor) -> bool:
        """False for the result of a view function that had to copy."""
        return x.untyped_storage() in self._buffers

    def remembered(self, name: Hashable, x: torch.Tensor, make: Callable[[], _Kept]) -> _Kept:
        """`make()`, unless it was made from these contents of `x` before."""
        key = name, self._contents(x)
        if key not in self._remembered:
            self._remembered[key] = made = make()
            if isinstance(made, torch.Tensor) and made.nbytes >= _SMALLEST_BULKY:
                self._growths[key] = made.nbytes / x.nbytes
        return self._remembered[key]

    def forget_copies(self, growth: float) -> None:
        """Has those that are over `growth` times their source made again, rather than kept."""
        for key in [key for key, each in self._growths.items() if each > growth]:
            del self._remembered[key], self._growths[key]

    def _contents(self, x: torch.Tensor) -> Hashable:
        buffer = self.buffer(x)
        return buffer, buffer.writes, *_geometry(x)

    def derived(
        self, name: Hashable, sources: Sequence[torch.Tensor], make: Callable[..., torch.Tensor]
    ) -> torch.Tensor:
        """`make(trace, *sources)`, remembered. From constants it is computed now, for all
        traces."""
        first, *others = sources
        if any(each.is_meta for each in sources):
            name = name, *map(self._contents, others)
            return self.remembered(name, first, lambda: make(self, *sources))
        from oarlock.fusion.schedule import Schedule

        made = _made_from.setdefault(first.untyped_storage(), {})
        key = self.backend, name, *map(_geometry, sources), *(x.untyped_storage() for x in others)
        if key not in made:
            alone = Trace(self.backend)
            result = make(alone, *map(alone.input, sources))
            made[key] = cast(Any, Schedule(alone, [result])(list(sources)))[0]
        return self.frozen(made[key])

    # Sweeps

    def evaluate(self, value: Term, dtype: torch.dtype = _F32) -> torch.Tensor:
        """A new array, laid out as the first whole operand is."""
        parts = _parts([value])
        model = None if _reduces(parts) else _first_whole(parts, value.shape)
        result = self.empty(value.shape, dtype, None if model is None else axes_by_stride(model))
        self.assign((result, value))
        return result

    def rounded(self, sums: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """A product's or a producer's result in `dtype`."""
        return sums if dtype is sums.dtype else self.evaluate(read(sums), dtype)

    def per_row(self, value: Term, dtype: torch.dtype = _F32) -> torch.Tensor:
        """`evaluate` for a term that is the same all along each row, without the last axis."""
        result = self.empty(value.shape[:-1], dtype)
        self.assign((result[..., None], value))
        return result

    def copy(self, x: torch.Tensor, order: Sequence[int] | None = None) -> torch.Tensor:
        result = self.empty(x.shape, x.dtype, order)
        if x.dtype in READABLE:
            self.assign((result, read(self.backend.rearranged(self, x, order or range(x.ndim)))))
        else:
            self.library(lambda x: [x.clone()], [x], [result])
        return result

    def contiguous(self, x: torch.Tensor) -> torch.Tensor:
        return x if x.is_contiguous() else self.derived("contiguous", [x], Trace.copy)

    def reshape(self, x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        reshaped = x.reshape(shape)
        return reshaped if self.owns(reshaped) else self.contiguous(x).view(shape)

    def assign(self, *pairs: tuple[torch.Tensor, Term], merges: bool = True) -> None:
        """Rounds each term and stores it, all in one sweep. Unless that `merges` into an earlier
        one, the targets take no memory before now."""
        self._sweep([(Source(x), value.to(x.dtype)) for x, value in pairs], merges)

    def _column_sums(self, sums: Term) -> Term:
        """Each tile of rows leaves a layer, and whatever reads the sums adds those up."""
        if sums not in self._remembered:
            layer = self.empty(sums.shape, sums.dtype)
            layers = Source(layer, Layers(0, layer.nbytes))
            self._sweep([(layers, sums.attribute)])
            self._remembered[sums] = Term("load", sums.dtype, (), layers)
        return self._remembered[sums]

    def _sweep(self, stores: Sequence[tuple[Source, Term]], merges: bool = True) -> None:
        terms, first = _parts([value for _, value in stores]), stores[0][0]
        parts = [self._column_sums(x) if x.name == "column_sums" else x for x in terms]
        shape = broadcast(*(x.shape for target, value in stores for x in (target.tensor, value)))
        has_rows = _reduces(parts) or first.layers or any(x.picks for x in _sources(parts))
        order: Sequence[int] = range(len(shape))
        if not has_rows:
            order = self._loop_order(first.tensor, _first_whole(parts, shape))
        elif not shape:
            raise Declined

        sweep = Sweep(math.prod(shape), shape[-1] if has_rows else None)
        positions: dict[Term, int] = {}
        for asked, part in zip(terms, parts, strict=True):
            attribute = part.attribute
            if part.name == "load":
                attribute = self._access(attribute, shape, order)
            operands = tuple(positions[each] for each in part.operands)
            positions[asked] = sweep.step(Instruction(part.name, part.dtype, operands, attribute))
        sweep.stores = {self._access(x, shape, order): positions[value] for x, value in stores}
        self.add(sweep, merges)

    def _loop_order(self, target: torch.Tensor, source: torch.Tensor | None) -> list[int]:
        """The source's order lets a sweep fuse with what made it. Where that would scatter the
        stores, the target's is better, unless its rows would be too short for a vector."""
        order = axes_by_stride(target)
        if source is None:
            return order
        is_short = innermost(walk_of(source, order))[0] < self.backend.limits.shortest_row
        own = axes_by_stride(source)
        return own if is_short or own[-1:] == order[-1:] else order

    def _access(self, source: Source, shape: Sequence[int], order: Sequence[int]) -> Access:
        x = source.tensor if source.tensor.shape == shape else source.tensor.expand(shape)
        picks = source.picks and (self._whole(source.picks[0]), source.picks[1])
        return Access(
            self.buffer(x), offset_of(x), x.dtype, walk_of(x, order), source.layers, picks
        )

    def _whole(self, x: torch.Tensor) -> Access:
        return self._access(Source(x), x.shape, range(x.ndim))

    # Products

    def product(
        self, left: torch.Tensor, right: torch.Tensor, depth_axes: int = 1, flips: int = 0
    ) -> torch.Tensor:
        """[*batch, *rows, *depth] times [*batch, *depth, columns], in float32, or else
        rounded to the operands' dtype where a library makes it.

        The right operand is read backwards along its first `flips` axes of depth.
        """
        batch = left.shape[: right.ndim - depth_axes - 1]
        if right.shape[:-1] != (*batch, *left.shape[-depth_axes:]):
            raise Declined
        return self.backend.product(self, left, right, depth_axes, flips)

    def produce(self, producer: Producer, shape: Sequence[int]) -> torch.Tensor:
        """The float32 result of a kernel, into whose tiles later sweeps can merge."""
        result = self.empty(shape, _F32)
        sweep = Sweep(result.numel(), shape[-1], producer)
        sweep.stores[self._whole(result)] = sweep.step(Instruction("produced", _F32))
        self.add(sweep)
        return result

    # Other launches

    def library(
        self,
        function: Callable[..., Sequence[Any]],
        operands: Sequence[torch.Tensor],
        results: Sequence[torch.Tensor],
        writes: Sequence[torch.Tensor] = (),
    ) -> None:
        """`function(*operands)` returns the new arrays `results`, and changes `writes`."""
        reads, made, changed = ([*map(self.buffer, each)] for each in (operands, results, writes))
        for each in made:
            each.is_from_library = True
        self.add(LibraryCall(function, operands, made, reads, made + changed))

    def checked_ids(self, ids: torch.Tensor, limit: int, exempt: int | None = None) -> torch.Tensor:
        """`ids` as int64. Each must be in `range(limit)`, or be the label `exempt`."""
        buffer = self.buffer(ids)
        if ids.dtype not in INTEGERS or not ids.is_contiguous() or buffer.writes:
            raise Declined

        def checked() -> torch.Tensor:
            check = self._whole(ids), ids.numel(), limit, exempt or 0, exempt is not None
            self.checks.append(RangeCheck(*check, self.labels))
            return ids if ids.dtype is torch.int64 else self.evaluate(read(ids), torch.int64)

        return self.remembered(("checked", limit, exempt), ids, checked)

    def pin(self, is_pinned: bool) -> None:
        """While it is, new sweeps merge only into each other, and so run no sooner than now."""
        if not is_pinned or self._pinned_at is None:
            self._pinned_at = len(self.launches) if is_pinned else None

    def add(self, launch: Launch, merges: bool = True) -> None:
        launch.labels += self.labels
        reads, writes = set(launch.reads), launch.writes
        # The latest launch that this one must follow. It may move up to there, and no further.
        conflicts = [each.last_write for each in reads] + [x.last_use for x in writes if x in reads]
        at = max(conflicts, default=-1)
        # Inputs may share memory, so nothing crosses a write to one.
        is_barrier = any(each.is_input for each in writes)
        earliest = max(self._last_barrier + 1, self._pinned_at or 0)
        host = self.launches[at] if at >= earliest and not is_barrier else None
        if not (
            merges
            and isinstance(host, Sweep)
            and isinstance(launch, Sweep)
            and host.absorb(launch, self.backend.limits)
        ):
            at = len(self.launches)
            self.launches.append(launch)
        for buffer in (*reads, *writes):
            buffer.last_use = max(buffer.last_use, at)
        for buffer in writes:
            buffer.last_write, buffer.writes = max(buffer.last_write, at), buffer.writes + 1
        if is_barrier:
            self._last_barrier = at


def _geometry(x: torch.Tensor) -> tuple[Any, ...]:
    return x.dtype, x.storage_offset(), x.shape, x.stride()


def _parts(values: Sequence[Term]) -> list[Term]:
    """Each term that these are made of, once, after its operands."""
    found: dict[Term, None] = {}

    def visit(value: Term) -> None:
        for operand in value.operands:
            if operand not in found:
                visit(operand)
        found[value] = None

    for value in values:
        visit(value)
    return list(found)


def _sources(parts: Sequence[Term]) -> list[Source]:
    return [each.attribute for each in parts if each.name == "load"]


def _reduces(parts: Sequence[Term]) -> bool:
    return any(each.name in REDUCTIONS for each in parts)


def _first_whole(parts: Sequence[Term], shape: Sequence[int]) -> torch.Tensor | None:
    tensors = (each.tensor for each in _sources(parts))
    return next((x for x in tensors if x.shape == shape and 0 not in x.stride()), None)
