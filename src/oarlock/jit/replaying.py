"""Calls a saved program's ops, one by one.

They go through the dispatch like any others. So they can be trained, run under `auto_cast`, and
captured again.
"""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.dispatch import active_mode, casting, dispatch
from oarlock.core.dtypes import float32
from oarlock.core.op import Effect, Trait
from oarlock.core.precision import cast_to
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import filled, instances
from oarlock.ir.slicing import is_only_fetched
from oarlock.ops.conversion import host_tensor
from oarlock.static import nn as control_flow


def run_block(block: Block, tensors: dict[Value, Any]) -> list[Tensor]:
    *ops, last = block.ops
    last_reader = {operand: op for op in block.ops for operand in op.inputs}
    for op in ops:
        if op.definition in builtin.NAMED:
            continue
        operands = [tensors[each] for each in op.inputs]
        with torch.set_grad_enabled(torch.is_grad_enabled() and op.origin.records_grad):
            results = list(instances(_call(op, operands), Tensor))
        if Trait.RANK_VARIES in op.definition.traits:
            _check_rank(op, results[0])
        tensors.update(zip(op.returned, results, strict=False))
        tensors.update(zip(op.versions, (operands[at] for at in op.written), strict=True))
        for each in op.inputs:
            if last_reader[each] is op:
                tensors.pop(each, None)
    return [tensors[each] for each in last.inputs]


def _call(op: Operation, operands: list[Tensor]) -> Any:
    def running(block: Block, *arguments: Tensor) -> list[Tensor]:
        return run_block(block, dict(zip(block.positional, arguments, strict=True)))

    if op.definition is builtin.CONSTANT:
        return active_mode().constant(host_tensor(op.arguments()[0].data))
    if op.definition is builtin.IF:
        condition, *inputs = operands
        first, second = op.nested
        return control_flow.cond(
            condition, lambda: running(first, *inputs), lambda: running(second, *inputs)
        )
    if op.definition is builtin.WHILE:
        (test, body), count = op.nested, len(op.returned)
        fixed = operands[count:]
        return control_flow.while_loop(
            lambda *carried: running(test, *carried, *fixed)[0],
            # A loop variable is a value, and the body may write to it.
            lambda *carried: running(body, *(each.clone() for each in carried), *fixed),
            operands[:count],
        )
    if op.definition is builtin.PY_LAYER:
        return builtin.results_among(op.template, operands)
    if op.nested:
        return running(op.nested[0], *operands)
    if op.origin.in_fp16_guard:
        return dispatch(op.definition, filled(op.template, operands))
    with casting(None):
        if op.definition.effect is not Effect.VIEW and not op.definition.writes:
            # The caller's `auto_cast` may have narrowed what the op was saved to read in float32.
            pairs = zip(operands, op.inputs, strict=True)
            operands = [cast_to(x, torch.float32) if y.dtype is float32 else x for x, y in pairs]
        return dispatch(op.definition, filled(op.template, operands))


def _check_rank(op: Operation, result: Tensor) -> None:
    """Later ops count their axes by the rank that was recorded."""
    (recorded,) = op.returned
    if result.ndim != recorded.ndim and not is_only_fetched(recorded):
        raise ValueError(
            f"the saved model takes {op.definition.name} at {op.location} to give {recorded.ndim} "
            f"axes, but at these sizes it gives {result.ndim}"
        )
