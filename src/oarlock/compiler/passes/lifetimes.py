"""Finds whether a value's memory may be overwritten, and copies it for those who still need it."""

from __future__ import annotations

from collections.abc import Iterator

from oarlock.core.op import OPS, Effect, Trait
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Outcome
from oarlock.ir.value import Use


def writes_state(op: Operation, version: Value) -> bool:
    """A nested block writes to a copy of state, which its op hands back."""
    return version.memory.state_name is not None and op.as_block().parent_block is None


def copied(value: Value, before: Operation) -> Value:
    outcome = Outcome((value.ir_type,), (value.stops_flow,))
    op = Operation(OPS["assign"], [value], outcome, before.origin._replace(records_grad=True))
    return before.as_block().insert(op, before).returned[0]


class Lifetimes:
    """How long each value of a block, and so its memory, is needed."""

    def __init__(self, block: Block) -> None:
        self.position: dict[Operation, float] = {
            op: position for position, op in enumerate(block.ops)
        }
        # Until where an op needs its operands and results: its tape holds them.
        self.needs_until: dict[Operation, float] = {}
        for op in reversed(block.ops):
            readers = [] if op.tape is None else op.tape.all_used_ops()
            self.needs_until[op] = max(
                [self.position[op], *map(self.needs_until.__getitem__, readers)]
            )

    def may_overwrite(self, write: Use) -> bool:
        """Whether the operand is the block's own memory, and nothing needs it after this use."""
        maker = write.source().get_defining_op()
        if (
            maker is None
            or maker.name() in builtin.BUILTINS
            or maker.definition.effect is Effect.VIEW
        ):
            return False
        # A pass may have put state in the place of a tensor that had equal contents.
        if any(each is write.source() and writes_state(maker, each) for each in maker.versions):
            return False
        is_saved = self.needs_until[maker] >= self.position[write.operation]
        if is_saved and Trait.SAVES_NO_RESULT not in maker.definition.traits:
            return False
        return not any(self._late_uses(write))

    def copy_for_late_readers(self, write: Use) -> None:
        for uses in list(self._late_uses(write)):
            first = min(
                [write.operation, *(use.operation for use in uses)], key=self.position.__getitem__
            )
            copy = self.copy(uses[0].source(), before=first)
            for use in uses:
                use.set_source(copy)

    def copy(self, value: Value, before: Operation) -> Value:
        copy = copied(value, before)
        self.position[copy.maker] = self.needs_until[copy.maker] = self.position[before] - 0.5
        return copy

    def _late_uses(self, write: Use) -> Iterator[list[Use]]:
        """The uses that outlast the write: of its operand, and of each value that may alias it."""
        now = self.position[write.operation]
        pending, seen = [write.source()], {write.source()}
        while pending:
            late = []
            for use in pending.pop().uses:
                reader = use.operation
                if use != write and self.needs_until[reader] >= now:
                    late.append(use)
                may_alias = reader.nested or (
                    reader.definition.effect is Effect.VIEW and use.position == 0
                )
                if may_alias and self.position[reader] < now:
                    pending += [each for each in reader.returned if each not in seen]
                    seen.update(reader.returned)
            if late:
                yield late
