"""A region is a run of ops that is traced once for each layout of its inputs, and then replayed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from oarlock.compiler.lowering import boundary, sizing_operands
from oarlock.compiler.tracing import Tracer
from oarlock.core import heap, tally, timing
from oarlock.core.flags import FUSION, FUSION_MIN_ELEMENTS
from oarlock.core.op import Effect
from oarlock.fusion.backend import Backend
from oarlock.fusion.memory import REFUSALS
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.terms import INTEGERS
from oarlock.fusion.trace import Trace
from oarlock.ir import Operation, Value, builtin
from oarlock.ir.types import Kind

_MOST_SCHEDULES = 64
_untraced_runs: ContextVar[int] = ContextVar("untraced_runs", default=0)


@contextmanager
def tracing_after(runs: int) -> Iterator[None]:
    """Inside, a region goes op by op until it has lately met the same layouts `runs` times."""
    token = _untraced_runs.set(runs)
    try:
        yield
    finally:
        _untraced_runs.reset(token)


class _Traced(NamedTuple):
    schedule: Schedule
    known: dict[int, torch.Tensor]  # The results that are sizes, by position.


class Region:
    """The values in `any_layout` go only to code that does not care how they lie in memory.
    Those in `same_layout` are known to lie alike in every run."""

    def __init__(
        self,
        ops: Sequence[Operation],
        backend: Backend,
        any_layout: Collection[Value],
        same_layout: Collection[Value],
    ) -> None:
        self.ops, self._backend, self._any_layout = ops, backend, any_layout
        self.inputs, self.outputs = boundary(ops)
        written = {op.inputs[at] for op in ops for at in op.written}
        self._fixed_layout = {x for x in (*written, *self.outputs) if x not in any_layout}
        dense = {at: x for at, x in enumerate(self.inputs) if x.ir_type.kind is Kind.DENSE}
        sizing = {each for op in ops for each in sizing_operands(op)} - written
        self._sizing = [at for at, x in dense.items() if x in sizing]
        # Reading one would make the host wait for a GPU.
        self._keyed = [at for at in self._sizing if not _is_constant(dense[at])]
        viewed = {op.inputs[0] for op in ops if op.definition.effect is Effect.VIEW}
        # Ids are checked where they lie, which is quickest if they are in a row.
        self._ids = [
            at
            for at, x in dense.items()
            if x.dtype.torch_type in INTEGERS and x not in written | viewed
        ]
        self._frozen = {
            at
            for at, x in dense.items()
            if x.is_defined_by(builtin.CONSTANT) and x.dtype.is_floating_point and x not in written
        }
        self._varying = [at for at, x in dense.items() if x not in same_layout]
        self._traced: dict[Any, _Traced | None] = {}
        self._met: dict[Any, int] = {}  # How often, for the latest layouts that are not traced.
        self._latest: Schedule | None = None

    def __call__(self, inputs: list[Any]) -> list[torch.Tensor] | None:
        """The outputs, or None if the ops must run one by one, as they must to raise an error."""
        if not FUSION.value:
            return None
        try:
            for at in self._ids:
                inputs[at] = inputs[at].contiguous()
            layouts = [
                (x.shape, x.stride(), x.dtype, x.get_device(), x.is_neg())
                for x in map(inputs.__getitem__, self._varying)
            ]
        except AttributeError:  # A seed is None.
            return None
        sizes = [repr(inputs[at].tolist()) for at in self._keyed]
        key = (torch.get_num_threads(), *layouts, *sizes)
        traced = self._traced.get(key, ...)
        if traced is ...:
            if (runs := self._met.pop(key, 0)) < _untraced_runs.get():
                self._met = _with_room(self._met) | {key: runs + 1}
                return None
            self._traced = _with_room(self._traced)
            traced = self._traced[key] = self._trace(inputs)
        if traced is None:
            return None
        self._latest = traced.schedule
        outputs = traced.schedule(inputs, _report if timing.listeners else None)
        if outputs is not None:
            for at, known in traced.known.items():
                outputs.insert(at, known.clone())
        return outputs

    def __str__(self) -> str:
        """The kernels that its latest run launched."""
        head = f"{len(self.ops)} ops from {self.ops[0].location}"
        if self._latest is None:
            return f"{head}, not fused so far"
        names = [
            name_of(labels) + (" (library)" if is_library else "")
            for labels, is_library in self._latest.outline
        ]
        head += f", in {len(names)} kernels and {self._latest.arena_bytes} bytes of arena:"
        return "\n  ".join([head, *names])

    def _trace(self, inputs: Sequence[Any]) -> _Traced | None:
        trace = Trace(self._backend)
        tracer = Tracer(trace, self._fixed_layout, self._any_layout)
        try:
            for at, (value, x) in enumerate(zip(self.inputs, inputs, strict=True)):
                is_dense = value.ir_type.kind is Kind.DENSE
                if is_dense and at not in self._sizing and not self._can_read(x):
                    self._note_unfused("an input is sparse or on another device")
                    return None
                array = trace.input(x if is_dense else None)
                if at in self._sizing:
                    array = trace.constant(x, x.dtype)
                elif at in self._frozen:
                    array = trace.frozen(x)
                tracer.bind(value, array)
            tracer.add_all(self.ops)
        except REFUSALS as refusal:
            self._note_unfused(str(refusal) or type(refusal).__name__)
            return None
        if max(each.numel() for each in tracer.arrays.values()) < FUSION_MIN_ELEMENTS.value:
            return None
        heap.keep_freed_memory()
        if tally.IS_ON:
            tally.TALLY.compiled["region"] += 1
        outputs = [tracer.arrays[each] for each in self.outputs]
        schedule = Schedule(trace, [x for x in outputs if x.is_meta])
        return _Traced(schedule, {at: x for at, x in enumerate(outputs) if not x.is_meta})

    def _note_unfused(self, cause: str) -> None:
        tally.note_fallback(f"{len(self.ops)} ops from {self.ops[0].location} run unfused: {cause}")

    def _can_read(self, x: torch.Tensor) -> bool:
        # A gradient that comes out of complex arithmetic may be stored with the opposite sign.
        return x.device == self._backend.device and x.layout is torch.strided and not x.is_neg()


def _is_constant(value: Value) -> bool:
    return value.elements is not None and all(type(each) is int for each in value.elements.flat)


def _with_room(entries: dict[Any, Any]) -> dict[Any, Any]:
    """A full table loses its older half."""
    is_full = len(entries) >= _MOST_SCHEDULES
    return dict(list(entries.copy().items())[_MOST_SCHEDULES // 2 :]) if is_full else entries


def name_of(labels: Sequence[Any]) -> str:
    """A launch's name, from the ops that have a part in it."""
    return " + ".join(op.definition.name for op in dict.fromkeys(labels))


def _report(labels: Sequence[Any], start: int, end: int) -> None:
    timing.report(timing.Span(name_of(labels), start, end, labels[0].location))
