"""Decides which images may keep their channels last between regions.

Every other value lies in memory as it would in eager mode, because that decides whether a later
reshape is a view, and so what a write reaches.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from oarlock.core.op import Trait
from oarlock.ir import Operation, Value, builtin
from oarlock.ir.operation import instances
from oarlock.ir.types import Kind
from oarlock.ir.value import Use


class Layouts:
    """`groups` has a list for each region. The first `shown` fetches are all that users see."""

    def __init__(self, groups: Sequence[Operation | list[Operation]], shown: int | None) -> None:
        self._fused = {op for group in groups if isinstance(group, list) for op in group}
        self._shown = shown
        makers = [
            op for op in instances(groups, Operation) if op in self._fused or _passes_layout_on(op)
        ]
        made = (each for op in makers for each in op.returned)
        self.free: Collection[Value] = {x for x in made if self._fused and self._is_free(x)}

    def _is_free(self, value: Value) -> bool:
        return _is_image(value) and all(map(self._takes_any, value.uses))

    def _takes_any(self, use: Use) -> bool:
        op = use.operation
        if op.definition is builtin.FETCH:
            return self._shown is not None and use.position >= self._shown
        return use.position not in op.written and (op in self._fused or _passes_layout_on(op))

    def to_restore_after(self, op: Operation) -> list[Value]:
        """The results of an op outside any region that must be made contiguous."""
        may_differ = self._fused and op not in self._fused and _passes_layout_on(op)
        return [x for x in op.returned if may_differ and _is_image(x) and x not in self.free]


def _is_image(value: Value) -> bool:
    return value.ir_type.kind is Kind.DENSE and value.ndim == 4 and value.ir_type.layout is None


def _passes_layout_on(op: Operation) -> bool:
    return Trait.KEEPS_LAYOUT in op.definition.traits
