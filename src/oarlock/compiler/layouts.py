"""Decides which values may lie in memory as their kernel left them.

Every other value lies as it was recorded, which for new memory is row-major. That decides whether
a later reshape is a view, and so what a write reaches.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from oarlock.core.op import Effect, Trait
from oarlock.ir import Operation, Value, builtin
from oarlock.ir.operation import instances
from oarlock.ir.types import Kind
from oarlock.ir.value import Use


class Layouts:
    """`groups` has a list for each region. The first `shown` fetches are all that users see.

    The `free` values are images, which may keep their channels last between regions.
    """

    def __init__(self, groups: Sequence[Operation | list[Operation]], shown: int | None) -> None:
        self._fused = {op for group in groups if isinstance(group, list) for op in group}
        self._shown = shown
        makers = [
            op for op in instances(groups, Operation) if op in self._fused or _passes_layout_on(op)
        ]
        made = (each for op in makers for each in op.returned)
        self.free: Collection[Value] = {x for x in made if self._fused and self._is_free(x)}

    def _is_free(self, value: Value) -> bool:
        return _is_row_major(value) and value.ndim == 4 and all(map(self._takes_any, value.uses))

    def _takes_any(self, use: Use) -> bool:
        op = use.operation
        if op.definition is builtin.FETCH:
            return self._shown is not None and use.position >= self._shown
        return use.position not in op.written and (op in self._fused or _passes_layout_on(op))

    def to_restore_after(self, op: Operation) -> list[Value]:
        """The results of an op that runs alone which must be made contiguous."""
        if op.definition.effect is Effect.VIEW:
            return []
        new = (x for x in op.returned if _is_row_major(x) and x.ndim > 1)
        return [x for x in new if any(self._can_tell(use, x) for use in x.uses)]

    def _can_tell(self, use: Use, value: Value) -> bool:
        op = use.operation
        if op.definition.effect is Effect.VIEW or op.nested or use.position in op.written:
            return True
        is_handed_on = op.definition in (builtin.FETCH, builtin.YIELD) or op in self._fused
        return is_handed_on and value not in self.free


def _is_row_major(value: Value) -> bool:
    return value.ir_type.kind is Kind.DENSE and value.ir_type.layout is None


def _passes_layout_on(op: Operation) -> bool:
    return Trait.KEEPS_LAYOUT in op.definition.traits
