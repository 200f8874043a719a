"""What one backward pass needs from the ops before it, and how many bytes each thing takes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from oarlock.compiler.budget.costs import Scales, may_repeat
from oarlock.compiler.lowering import NAMING
from oarlock.compiler.passes.heads import LINEAR_LOSS
from oarlock.core.op import Effect, Trait
from oarlock.ir import Operation, Value, builtin
from oarlock.ir.types import Kind


class Ledger:
    """`backward` is a run of ops. `saved` is what it keeps as it stands, less what is *free*
    because it would be there anyway, as inputs are.

    With a `fetch`, the user's code runs between that op and the pass, and may write to inputs and
    results. So one of those is copied, unless the pass read it from the start, or it is a
    parameter and `borrows_parameters`.
    """

    def __init__(
        self,
        backward: Sequence[Operation],
        scales: Scales,
        fetch: Operation | None,
        redraws: bool,
        borrows_parameters: bool,
    ) -> None:
        self.backward, self.scales, self.fetch = backward, scales, fetch
        self._inside, self._redraws = set(backward), redraws
        self._borrows_parameters = borrows_parameters or fetch is None
        self.position = {op: at for at, op in enumerate(backward[0].as_block().ops)}
        self._end = self.position[backward[-1]]
        later = list(self.position)[self._end + 1 :]
        self._lasting = with_held(x for op in later for x in op.inputs)
        self._shown = with_held(fetch.inputs if fetch else ())
        read = [x for op in backward for x in op.inputs if x.get_defining_op() not in self._inside]
        self._read = with_held(read)
        self._doubtful = self._read.keys() - with_held(read, is_generous=False)
        self.bytes, self.cost = functools.cache(self._bytes), functools.cache(scales.cost)
        self.is_free, self.may_drop = map(functools.cache, (self._is_free, self._may_drop))
        self.saved = {each: None for each in self._read if not self.is_free(each)}
        self.holders: defaultdict[Value, list[Value]] = defaultdict(list)
        for holder in self.saved:
            for each in held_by(holder):
                self.holders[each].append(holder)

    def total(self, values: Iterable[Value]) -> int:
        return sum(map(self.bytes, values))

    def is_certain(self, value: Value) -> bool:
        """False if it is saved only by a tape that may not hold it."""
        return value not in self._doubtful

    def readers(self, value: Value) -> list[Operation]:
        return [op for op in value.all_used_ops() if op in self._inside]

    def is_exposed(self, value: Value) -> bool:
        """Whether the user could change it before the pass runs."""
        is_outside = _is_input(value) and not self._is_overwritten(value)
        return self.fetch is not None and (is_outside or value in self._shown)

    def _is_free(self, value: Value) -> bool:
        if value.elements is not None or value.is_defined_by(builtin.CONSTANT, LINEAR_LOSS):
            return True
        if self.is_exposed(value):
            is_lent = self._borrows_parameters and value.is_defined_by(builtin.PARAMETER)
            return is_lent or value in self._read
        if _is_input(value):
            return not self._is_overwritten(value)
        return value in self._lasting

    def _is_overwritten(self, value: Value) -> bool:
        return any(at in op.written and self.position[op] <= self._end for op, at in value.uses)

    def _bytes(self, value: Value) -> int:
        """Its own, and not those of what it holds."""
        if value.ir_type.kind is Kind.TAPE:
            return 0 if value.get_defining_op() is None else self.scales.inside(value.maker)
        return 0 if held_by(value) else self.scales.bytes(value)

    def _may_drop(self, value: Value) -> bool:
        if _is_input(value):
            return False
        op = value.maker
        # To note its draws an op must give up its tape, which another pass may read.
        is_alone = op.tape is None or self._inside.issuperset(op.tape.all_used_ops())
        return may_repeat(op, self._redraws and is_alone)


def held_by(value: Value, is_generous: bool = True) -> list[Value]:
    """Those whose memory lasts as long as it does. A tape may or may not hold its op's results."""
    op = value.get_defining_op()
    if op is None:
        return []
    if value is op.tape:
        is_builtin = op.definition in (builtin.RECOMPUTE, builtin.PY_LAYER)
        saves_none = is_builtin or Trait.SAVES_NO_RESULT in op.definition.traits
        may_hold = not saves_none or op.definition.effect is Effect.RANDOM
        return [*op.inputs, *(op.results()[:-1] if may_hold and is_generous else ())]
    if op.definition is builtin.PY_LAYER:
        pairs = zip(op.returned, builtin.results_among(op.template, op.inputs), strict=True)
        return [source for result, source in pairs if result is value]
    return op.inputs[:1] if op.is_view else []


def with_held(values: Iterable[Value], is_generous: bool = True) -> dict[Value, None]:
    found: dict[Value, None] = {}
    waiting = list(values)[::-1]
    while waiting:
        if (value := waiting.pop()) not in found:
            found[value] = None
            waiting += held_by(value, is_generous)
    return found


def _is_input(value: Value) -> bool:
    """Any version of one."""
    op = value.get_defining_op()
    is_state = value.memory.state_name is not None and value.viewed is None
    return op is None or op.definition in NAMING or is_state
