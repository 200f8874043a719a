"""Derives a backward program, and parts it from its forward one.

The two are simplified together, so that only what backward really reads is saved, and each value
once. After that each is planned alone: backward then never overwrites what was saved, and forward
copies a saved version before a write would destroy it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.compiler import runtime
from oarlock.compiler.autodiff import differentiate
from oarlock.compiler.codegen import tracked_operands
from oarlock.compiler.passes import PATTERNS, PLANNING, SIMPLIFYING, UNTAPING, optimize
from oarlock.compiler.recorder import Recorder
from oarlock.core.op import OPS, Effect
from oarlock.ir import Operation, Program, Value, builtin
from oarlock.ir.copying import Copier
from oarlock.ir.operation import Outcome


class Backward(NamedTuple):
    """Its keyword arguments are the saved values, by the names that the forward program gives
    them. It is fed `seeds`, and fetches a gradient for each input in `reached`."""

    program: Program
    seeds: list[Value]
    reached: list[int]


def split(
    forward: Program,
    results: Sequence[Value],
    seeded: Sequence[int],
    inputs: Sequence[Value],
    fuses: bool,
) -> Backward | None:
    """Makes `forward` fetch `results`, each in memory of its own, and then the saved values.

    Backward differentiates the results at the positions `seeded`.
    """
    recorder = Recorder(forward)
    fetch = recorder.append(builtin.FETCH, [list(results)], Outcome())
    seeds = [_seed(recorder, results[at], f"result_{at}.seed") for at in seeded]
    gradients = differentiate(recorder, [results[at] for at in seeded], inputs, seeds)
    reached = [at for at, each in enumerate(gradients) if each is not None]
    recorder.append(builtin.FETCH, [[gradients[at] for at in reached]], Outcome())
    optimize(forward, SIMPLIFYING + UNTAPING if fuses else SIMPLIFYING)
    _copy_shared_results(fetch)
    backward, copies = _parted(forward, fetch)
    optimize(forward, PATTERNS + PLANNING if fuses else PLANNING)
    if not reached:
        return None
    for op in backward.global_block().ops:
        if builtin.is_gradient(op.definition):
            op.kernel = functools.partial(runtime.pull_back, fills=False)
    # A seed that nothing reads was removed, and its stand-in is never used either.
    own = [copies.get(each, each) for each in seeds]
    optimize(backward, PLANNING)
    return Backward(backward, own, reached)


def _seed(recorder: Recorder, result: Value, name: str) -> Value:
    return recorder.append(builtin.DATA, [name], Outcome((result._type,), (True,))).returned[0]


def _copy_shared_results(fetch: Operation) -> None:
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


def _parted(forward: Program, fetch: Operation) -> tuple[Program, dict[Value, Value]]:
    """Moves the ops after `fetch` into a new program. Returns it, and each value's copy there."""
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
            saved.append(operand)
        copier.copy_op(op, target)
    for op in ops:
        if op.is_taped:
            op.tracked = tracked_operands(op)
    fetch._set_arguments([[*fetch._operands, *saved]])
    for op in reversed(later):
        block.remove_op(op)
    return backward, copier.copies
