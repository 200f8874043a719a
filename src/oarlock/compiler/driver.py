"""From a recorded program to code, for static graphs and captured functions alike."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from oarlock.compiler.autodiff import differentiate
from oarlock.compiler.budget import Budget, keep_within
from oarlock.compiler.codegen import Code
from oarlock.compiler.passes import SIMPLIFYING, optimize, planning
from oarlock.compiler.recorder import Recorder
from oarlock.compiler.splitting import copy_shared_results, parted
from oarlock.fusion.backend import Backend
from oarlock.ir import Program, Value, builtin
from oarlock.ir.operation import Outcome


class Handout(NamedTuple):
    """Asks for results that a user may keep, and may differentiate later.

    Those at the positions `seeded` get seeds, and the gradients are for `leaves`.
    """

    seeded: Sequence[int]
    leaves: Sequence[Value]


class Backward(NamedTuple):
    """It takes `seeds` and the saved values, and fetches a gradient for each leaf in `reached`."""

    code: Code
    seeds: list[Value]
    reached: list[int]


def compiled(
    program: Program,
    results: Sequence[Value],
    backend: Backend | None,
    handout: Handout | None = None,
    guarded: Sequence[Value] = (),
    budget: Budget | None = None,
) -> tuple[Code, Backward | None]:
    """Changes `program` in place. Its code fetches `results`, and then the values that it saves.

    The two passes are simplified together, so that only what backward really reads is saved, and
    each value once. After that each is planned alone: backward then never overwrites what was
    saved, and forward copies a saved version before a write would destroy it.
    """
    recorder = Recorder(program)
    fetch = recorder.append(builtin.FETCH, [list(results)], Outcome())
    seeds, reached = _record_backward(recorder, results, handout) if handout else ([], [])
    optimize(program, SIMPLIFYING)
    backward, budgeting = None, partial(keep_within, budget, backend)
    if handout is not None:
        copy_shared_results(fetch)
        if reached:
            optimize(program, [("memory budget", partial(budgeting, fetch=fetch))])
        later, copies = parted(program, fetch)
        if reached:
            optimize(later, planning(backend))
            # A seed that nothing reads was removed, and its stand-in is never used either.
            seeds = [copies.get(each, each) for each in seeds]
            backward = Backward(Code(later.global_block(), backend, seeds), seeds, reached)
    optimize(program, planning(backend, ("memory budget", budgeting)))
    return Code(program.global_block(), backend, shown=len(results), guarded=guarded), backward


def _record_backward(
    recorder: Recorder, results: Sequence[Value], handout: Handout
) -> tuple[list[Value], list[int]]:
    def seed(at: int) -> Value:
        outcome = Outcome((results[at].ir_type,), (True,))
        return recorder.append(builtin.DATA, [f"result_{at}.seed"], outcome).returned[0]

    seeds = [*map(seed, handout.seeded)]
    roots = [results[at] for at in handout.seeded]
    gradients = differentiate(recorder, roots, handout.leaves, seeds)
    reached = [at for at, each in enumerate(gradients) if each is not None]
    recorder.append(builtin.FETCH, [[gradients[at] for at in reached]], Outcome())
    return seeds, reached
