"""Parts a backward program from its forward one."""

from __future__ import annotations

import functools

from oarlock.compiler import runtime
from oarlock.compiler.passes.lifetimes import copied
from oarlock.compiler.tapes import tracked_operands
from oarlock.core.access import given_name
from oarlock.core.op import Effect
from oarlock.ir import Operation, Program, Value, builtin
from oarlock.ir.copying import Copier


def copy_shared_results(fetch: Operation) -> None:
    """Passes merge equal values, and a branch may hand back its input. Users see no such ties."""
    taken: set[Value] = set()
    for use in fetch.operands():
        owner = value = use.source()
        while (maker := owner.get_defining_op()) and maker.definition.effect is Effect.VIEW:
            owner = maker.inputs[0]
        is_state = owner.memory.state_name is not None
        if is_state or owner in taken or maker is None or maker.name() in builtin.BUILTINS:
            use.set_source(copied(value, before=fetch))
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
        for operand in dict.fromkeys(op.inputs):
            if operand in copier.copies:
                continue
            if operand.is_defined_by(builtin.CONSTANT):
                copier.copy_op(operand.maker, target)
                continue
            if given_name(operand) is None:
                operand.name = f"saved_{len(saved)}"
            copier.copies[operand] = target.add_kwarg(operand.name, operand.ir_type)
            copier.copies[operand].elements = operand.elements
            saved.append(operand)
        twin = copier.copy_op(op, target)
        if builtin.is_gradient(op.definition):
            twin.kernel = functools.partial(runtime.pull_back, fills=False)
    for op in ops:
        if op.is_taped:
            op.tracked = tracked_operands(op)
    fetch.set_arguments([[*fetch.inputs, *saved]])
    for op in reversed(later):
        block.remove_op(op)
    return backward, copier.copies
