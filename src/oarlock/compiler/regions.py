"""A region is a run of ops that is traced once for each layout of its inputs, and then replayed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from oarlock.compiler.lowering import REFUSALS, boundary, sizing_operands
from oarlock.core import heap, timing
from oarlock.core.flags import FUSION, FUSION_MIN_ELEMENTS
from oarlock.core.op import Effect
from oarlock.fusion.memory import axes_by_stride
from oarlock.fusion.recipes import recipe_of
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.trace import Trace
from oarlock.ir import Operation, Value
from oarlock.ir.operation import filled, instances

_MOST_SCHEDULES = 64


class _Traced(NamedTuple):
    schedule: Schedule
    known: dict[int, torch.Tensor]  # The results that are sizes, by position.


class Region:
    """The values in `any_layout` go only to code that does not care how they lie in memory.
    Those in `same_layout` are known to lie alike in every run."""

    def __init__(
        self,
        ops: Sequence[Operation],
        any_layout: Collection[Value],
        same_layout: Collection[Value],
    ) -> None:
        self.ops = ops
        self.inputs, self.outputs = boundary(ops)
        written = (op._operands[at] for op in ops for at in op.written)
        self._fixed_layout = {x for x in (*written, *self.outputs) if x not in any_layout}
        sizing = {each for op in ops for each in sizing_operands(op)}
        self._sizing = [at for at, each in enumerate(self.inputs) if each in sizing]
        self._ids = [at for at, each in enumerate(self.inputs) if each.dtype._torch is torch.int64]
        self._varying = [at for at, each in enumerate(self.inputs) if each not in same_layout]
        self._traced: dict[Any, _Traced | None] = {}
        self._latest: Schedule | None = None

    def __call__(self, inputs: list[Any]) -> list[torch.Tensor] | None:
        """The outputs, or None if the ops must run one by one, as they must to raise an error."""
        if not FUSION.value:
            return None
        try:
            for at in self._ids:
                inputs[at] = inputs[at].contiguous()
            layouts = [
                (x.shape, x.stride(), x.dtype, x.is_cpu, x.is_neg())
                for x in map(inputs.__getitem__, self._varying)
            ]
        except AttributeError:  # A seed is None.
            return None
        sizes = [repr(inputs[at].tolist()) for at in self._sizing]
        key = (torch.get_num_threads(), *layouts, *sizes)
        traced = self._traced.get(key, ...)
        if traced is ...:
            if len(self._traced) >= _MOST_SCHEDULES:
                self._traced = dict(list(self._traced.items())[_MOST_SCHEDULES // 2 :])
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
        names = [name_of(each) for each in self._latest.labels if each]
        head += f", in {len(names)} kernels and {self._latest.arena_bytes} bytes of arena:"
        return "\n  ".join([head, *names])

    def _trace(self, inputs: Sequence[torch.Tensor]) -> _Traced | None:
        # A gradient that comes out of complex arithmetic may be stored with the opposite sign.
        if not all(x.is_cpu and x.layout is torch.strided and not x.is_neg() for x in inputs):
            return None
        trace = Trace()
        try:
            arrays = {value: trace.input(x) for value, x in zip(self.inputs, inputs, strict=True)}
            arrays |= {self.inputs[at]: inputs[at].clone() for at in self._sizing}
            for op in self.ops:
                self._trace_op(trace, op, arrays)
        except REFUSALS:
            return None
        if max(each.numel() for each in arrays.values()) < FUSION_MIN_ELEMENTS.value:
            return None
        heap.keep_freed_memory()
        outputs = [arrays[each] for each in self.outputs]
        schedule = Schedule(trace, [x for x in outputs if x.is_meta], torch.get_num_threads())
        return _Traced(schedule, {at: x for at, x in enumerate(outputs) if not x.is_meta})

    def _trace_op(self, trace: Trace, op: Operation, arrays: dict[Value, torch.Tensor]) -> None:
        trace.label, operands = op, [arrays[each] for each in op._operands]
        recipe = recipe_of(op.definition)
        assert recipe is not None
        returned = recipe(trace, *filled(op.template, operands))
        for value, x in zip(op.returned, instances(returned, torch.Tensor), strict=True):
            if x.dtype is not value.dtype._torch or x.ndim != value.ndim:
                raise ValueError(f"{op} would not give the type that it was recorded with")
            is_misplaced = value in self._fixed_layout and not _lies_as_recorded(x, value)
            arrays[value] = trace.copy(x, value._type.layout) if is_misplaced else x
        arrays.update(zip(op.versions, (operands[at] for at in op.written), strict=True))


def _lies_as_recorded(x: torch.Tensor, value: Value) -> bool:
    """The layout decides whether a later reshape is a view, so users must get the usual one."""
    layout = value._type.layout
    if layout is None or value._maker.definition.effect is not Effect.VIEW:
        return x.permute(layout or tuple(range(x.ndim))).is_contiguous()
    return [a for a in axes_by_stride(x) if x.size(a) > 1] == [a for a in layout if x.size(a) > 1]


def name_of(labels: Sequence[Any]) -> str:
    """A launch's name, from the ops that have a part in it."""
    return " + ".join(op.definition.name for op in dict.fromkeys(labels))


def _report(labels: Sequence[Any], start: int, end: int) -> None:
    timing.report(timing.Span(name_of(labels), start, end, labels[0].location))
