"""Brings each backward pass of a program within a budget."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.compiler.autodiff import has_sparse_gradient
from oarlock.compiler.budget.choosing import Choice, choices
from oarlock.compiler.budget.costs import Scales, hides_in_a_sweep, only_computes
from oarlock.compiler.budget.ledger import Ledger
from oarlock.compiler.budget.repeating import recompute_body, repeat_dropped
from oarlock.compiler.lowering import is_worth_fusing
from oarlock.core.errors import warn
from oarlock.core.symbols import Bindings
from oarlock.fusion.backend import Backend
from oarlock.ir import Block, Operation, builtin
from oarlock.ir.slicing import remove_unused
from oarlock.ir.types import Kind

# Of two choices whose peaks are this close, the quicker is better.
_SIMILAR_PEAKS = 1.1
_MUCH_HIGHER_PEAK = 1.5
# Beside the largest pass, one that keeps less than this does not matter.
_NEGLIGIBLE = 0.01


class Budget(NamedTuple):
    """`share` is of what backward would keep, at the `sizes` of the call that is being recorded."""

    share: float
    sizes: Bindings
    is_on_cpu: bool


class BudgetError(ValueError):
    """It is the user's to mend: running eagerly instead would take yet more memory."""


def keep_within(
    budget: Budget | None, backend: Backend | None, block: Block, fetch: Operation | None = None
) -> None:
    """For the pass that follows `fetch`, or with None for those inside the program.

    With no budget, the first drops only what is quicker to compute than to load. For the others,
    `fusion.rematerializing` does that kernel by kernel, since it sees both passes.
    """
    if budget is None and (fetch is None or backend is None):
        return
    scales = Scales(budget.sizes if budget else Bindings())
    redraws = budget is not None and budget.is_on_cpu

    def ledger_of(ops: Sequence[Operation]) -> Ledger:
        return Ledger(ops, scales, fetch, redraws, borrows_parameters=budget is not None)

    passes = _backward_passes(block, fetch)
    if len(passes) > 1:
        totals = [each.total(each.saved) for each in map(ledger_of, passes)]
        passes = [x for x, n in zip(passes, totals, strict=True) if n > _NEGLIGIBLE * max(totals)]
    least = 0.0
    # From the last, since what a later pass keeps is free to an earlier one.
    for listed in reversed(passes):
        if not (ops := [op for op in listed if op.parent is block]):
            continue
        choice = _without_budget(ledger_of(ops), backend)
        whole = choice.ledger.total(filter(choice.ledger.is_certain, choice.kept))
        if budget is not None and budget.share < 1 and whole:
            if _recompute_bodies(choice):
                choice = _without_budget(ledger_of(ops), backend)
            choice = _best(choice, budget.share, whole)
            if choice.kept_bytes > budget.share * whole:
                least = max(least, choice.kept_bytes / whole)
        if choice.dropped:
            repeat_dropped(choice)
            remove_unused(block)
    if budget is not None and least:
        raise BudgetError(
            f"memory_budget={budget.share} cannot be met: the least for this function is "
            f"{_rounded_up(least)}. The rest is needed by what cannot run twice, or costs more to "
            "compute from than to keep"
        )


def _backward_passes(block: Block, fetch: Operation | None) -> list[list[Operation]]:
    ops = block.ops
    if fetch is not None:
        return [ops[ops.index(fetch) + 1 :]]
    # Passes move a `shape` up to its tensor, and some of a gradient's ops into the forward pass.
    ops = [op for op in ops if op.definition.name != "shape"]
    runs = itertools.groupby(ops, lambda op: op.origin.part_of and op.origin.part_of.backward_pass)
    last_runs = {key: list(run) for key, run in runs if key is not None}
    return sorted(last_runs.values(), key=lambda run: ops.index(run[0]))


def _without_budget(ledger: Ledger, backend: Backend | None) -> Choice:
    choice = Choice(ledger)
    if backend is not None and is_worth_fusing(list(ledger.saved)):
        choice.drop_hidden(functools.partial(hides_in_a_sweep, backend=backend))
    return choice


def _recompute_bodies(choice: Choice) -> bool:
    """A loop that ran again as a whole would hold every round, and a branch would draw anew."""
    changed = False
    for op in (x.maker for x in choice.kept if x.ir_type.kind is Kind.TAPE and x.get_defining_op()):
        is_loop = op.definition is builtin.WHILE
        if is_loop or (op.definition is builtin.IF and not only_computes(op, may_draw=False)):
            for body in filter(_can_recompute, op.nested[is_loop:]):
                recompute_body(body, op)
                changed = True
    return changed


def _can_recompute(body: Block) -> bool:
    ops = [op for op in body.ops[:-1] if op.definition is not builtin.CONSTANT]
    return (
        any(op.definition is not builtin.RECOMPUTE for op in ops)
        and all(only_computes(op, may_draw=True) for op in ops)
        and all(each.ir_type.kind is Kind.DENSE for each in body.positional)
        and not any(map(has_sparse_gradient, body.walk()))
    )


def _best(start: Choice, share: float, whole: int) -> Choice:
    """The quickest of those with the lowest peak. If none fits, the one that comes closest."""
    allowed = share * whole
    found = list(choices(start, allowed))
    fitting = [each for each in found if each.kept_bytes <= allowed]
    if not fitting:
        return min(found, key=lambda each: each.kept_bytes)
    highest = max(allowed, _SIMILAR_PEAKS * min(each.peak_bytes for each in fitting))
    best = min((each for each in fitting if each.peak_bytes <= highest), key=lambda x: x.cost)
    lowest = min(found, key=lambda each: each.peak_bytes)
    if lowest.kept_bytes > allowed and best.peak_bytes > _MUCH_HIGHER_PEAK * lowest.peak_bytes:
        better, high, low = (
            each / whole for each in (lowest.kept_bytes, best.peak_bytes, lowest.peak_bytes)
        )
        warn(
            f"memory_budget={share} is met, but backward then computes so much again at once that "
            f"it holds {high:.2f} at its peak. With memory_budget={_rounded_up(better)} that "
            f"would be {low:.2f}"
        )
    return best


def _rounded_up(share: float) -> float:
    return math.floor(share * 100 + 1) / 100 if share < 1 else 1.0
