"""Finds the part of a program that some values depend on."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.ir import builtin
from oarlock.ir.block import Block
from oarlock.ir.operation import Operation
from oarlock.ir.value import Value


def ops_behind(
    values: Sequence[Value], stop_at: Callable[[Value], bool] = lambda value: False
) -> list[Operation]:
    """The ops that compute `values`, each after those that it needs. It looks no further back than
    a value that `stop_at` chooses."""
    ordered: dict[Operation, None] = {}
    pending = [(value.get_defining_op(), False) for value in values if not stop_at(value)]
    while pending:
        op, is_ready = pending.pop()
        if op is None or op in ordered:
            continue
        if is_ready:
            ordered[op] = None
        else:
            pending.append((op, True))
            pending += [(each.get_defining_op(), False) for each in op.inputs if not stop_at(each)]
    return list(ordered)


def is_only_fetched(value: Value) -> bool:
    """Whether nothing computes with it, or with a copy of it."""
    return all(
        op.definition is builtin.FETCH
        or (op.definition.name in ("assign", "share_data") and is_only_fetched(op.returned[0]))
        for op in value.all_used_ops()
    )


def remove_unused(block: Block) -> None:
    """Removes the ops that neither have an effect nor lead to one. Inputs and state stay."""
    for op in reversed(block.ops):
        if (
            op.has_side_effects
            or op.definition in builtin.NAMED
            or any(x.uses for x in op.results())
        ):
            for nested in op.nested:
                remove_unused(nested)
        else:
            block.remove_op(op)
