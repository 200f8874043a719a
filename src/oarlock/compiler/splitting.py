"""Parts a backward program from its forward one."""

from __future__ import annotations

import functools

from oarlock.compiler import runtime
from oarlock.compiler.tapes import tracked_operands
from oarlock.core.op import OPS, Effect
from oarlock.ir import Operation, Program, Value, builtin
from oarlock.ir.copying import Copier
from oarlock.ir.operation import Outcome


def copy_shared_results(fetch: Operation) -> None:
    """Passes merge equal values, and a branch may hand back its input. Users see no such ties."""
    taken: set[Value] = set()
    for use in fetch.operands():
        owner = value = use.source()
        while owner._maker.definition.effect is Effect.VIEW:
            owner = owner._maker._operands[0]
        is_state = owner._memory.state_name is not None
        if is_state or owner in taken or owner._maker.name() in builtin.BUILTINS:
            outcome = Outcome((value._type,), (value._stops,))
            copy = Operation(OPS["assign"], [value], outcome, fetch.origin)
            use.set_source(fetch._as_block()._insert(copy, before=fetch).returned[0])
        taken.add(owner)


def parted(forward: Program, fetch: Operation) -> tuple[Program, dict[Value, Value]]:
    """Moves the ops after `fetch` into a new program. Returns it, and each value's copy there.

    What it needs from the forward program is fetched too, and becomes its keyword arguments.
    """
    block, backward, copier = forward.global_block(), Program(), Copier()
    ops, target = block.ops, backward.global_block()
    later = ops[ops.index(fetch) + 1 :]
    saved: list[Value] = []
    for op in later:
        for operand in dict.fromkeys(op._operands):
            if operand in copier.copies:
                continue
            if operand._is_defined_by(builtin.CONSTANT):
                copier.copy_op(operand._maker, target)
                continue
            if operand._name is None:
                operand.name = f"saved_{len(saved)}"
            copier.copies[operand] = target.add_kwarg(operand.name, operand._type)
            copier.copies[operand].elements = operand.elements
            saved.append(operand)
        twin = copier.copy_op(op, target)
        if builtin.is_gradient(op.definition):
            twin.kernel = functools.partial(runtime.pull_back, fills=False)
    for op in ops:
        if op.is_taped:
            op.tracked = tracked_operands(op)
    fetch._set_arguments([[*fetch._operands, *saved]])
    for op in reversed(later):
        block.remove_op(op)
    return backward, copier.copies
