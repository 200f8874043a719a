"""Rewrite rules. Values are immutable, so none has to think about writes or aliases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core import dtypes
from oarlock.ir import Operation, Value, builtin
from oarlock.ir.operation import Literal, Outcome, filled, instances

# A plan keeps its constants for ever, and a large one is as quick to fill as to copy.
_LARGEST_FOLDED = 1 << 16
_HOLDS = {
    dtypes.float32: (dtypes.float16, dtypes.bfloat16),
    dtypes.float64: (dtypes.float16, dtypes.bfloat16, dtypes.float32),
}


def unused_op(op: Operation) -> Sequence[Value] | None:
    """An op that changes no state can go if nothing reads its results.

    That holds for a random op too: later draws then differ, but are as random.
    """
    return None if op.has_side_effects or any(each.uses for each in op.results()) else ()


def _is_replaceable(op: Operation) -> bool:
    # A gradient op needs the very call whose tape it reads.
    return op.is_repeatable and not op.is_taped


def _flows_alike(first: Value, second: Value) -> bool:
    """A nested block may be differentiated as a whole, so a cut inside it must stay."""
    return first.stops_flow == second.stops_flow or first.block.parent_block is None


def redundant_cast(op: Operation) -> Sequence[Value] | None:
    """A cast to the same dtype changes nothing, and nor does narrowing what was widened.

    Narrowing and then widening does round, so it stays.
    """
    if op.definition.name != "cast" or not _is_replaceable(op):
        return None
    (source,), (result,) = op.inputs, op.returned
    inner = source.get_defining_op()
    if inner and inner.definition.name == "cast" and result.dtype in _HOLDS.get(source.dtype, ()):
        source = inner.inputs[0]
    return [source] if source.dtype is result.dtype and _flows_alike(source, result) else None


def constant_op(op: Operation) -> Sequence[Value] | None:
    """An op on constants alone gives the same on every run, so it can run now."""
    if not (
        _is_replaceable(op) and all(each.is_defined_by(builtin.CONSTANT) for each in op.inputs)
    ):
        return None
    if builtin.is_gradient(op.definition) or not all(
        each.ir_type.is_static and each.shape.numel() <= _LARGEST_FOLDED for each in op.returned
    ):
        return None
    operands = [each.maker.arguments()[0].data for each in op.inputs]
    try:
        with torch.no_grad():
            results = list(
                instances(op.definition.kernel(*filled(op.template, operands)), torch.Tensor)
            )
    except Exception:  # Left for the run to report, if it gets this far: it may be in a branch.
        return None
    constants = []
    for result, data in zip(op.returned, results, strict=True):
        constant = Operation(
            builtin.CONSTANT, [Literal(data)], Outcome((result.ir_type,), (True,)), op.origin
        )
        constants.append(op.as_block().insert(constant, before=op).returned[0])
    return constants


class RepeatedOp:
    """An op that repeats an earlier one, argument for argument, gives the same results."""

    def __init__(self) -> None:
        self._earlier: dict[Any, Operation] = {}

    def __call__(self, op: Operation) -> Sequence[Value] | None:
        if not op.is_repeatable:
            return None
        # The text tells 1 from 1.0 and True, and 0.0 from -0.0, which `==` does not.
        key = (op.definition, repr(op.template), *map(id, op.inputs))
        earlier = self._earlier.setdefault(key, op)
        if earlier is op or not _is_replaceable(op):
            return None
        return earlier.returned if all(map(_flows_alike, earlier.returned, op.returned)) else None
