"""The ops that give a program its structure. They have no kernel: the executor knows each."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oarlock.core.op import OPS, Op, Precision, Trait

BUILTINS: dict[str, Op] = {}


def _no_kernel(*args: Any) -> None:
    raise NotImplementedError("only the executor can run this op")


def _structural(name: str, parameters: tuple[str, ...], dialect: str = "pd_op") -> Op:
    return Op(name, _no_kernel, parameters, precision=Precision.EXEMPT, dialect=dialect)


def _declare(ir_name: str, *parameters: str) -> Op:
    dialect, name = ir_name.split(".")
    BUILTINS[ir_name] = _structural(name, parameters, dialect)
    return BUILTINS[ir_name]


DATA = _declare("pd_op.data", "name")
CONSTANT = _declare("builtin.constant", "value")
# These two read the scope; the second reads what is not a parameter, such as a moment.
PARAMETER = _declare("builtin.parameter", "name")
STATE = _declare("builtin.state", "name")
SET_PARAMETER = _declare("builtin.set_parameter", "value", "name")
FETCH = _declare("pd_op.fetch", "values")
# A nested block sees nothing outside itself: its arguments are its op's `inputs`.
IF = _declare("pd_op.if", "condition", "inputs")
# Its blocks are the condition and the body. The body yields the first inputs for the next round.
WHILE = _declare("pd_op.while", "inputs")
# Its one block is run again for its gradient, so its tape holds only the inputs.
RECOMPUTE = _declare("pd_op.recompute", "inputs")
# Returns its first `count` inputs, with a gradient for `receivers`. It has a block for each of
# `cases`, which gets seeds in place of those inputs. `origins` says which result each of the next
# inputs is, if any.
PY_LAYER = _declare("pd_op.pylayer", "receivers", "cases", "origins", "count", "inputs")
YIELD = _declare("cf.yield", "values")

NAMED = (DATA, PARAMETER, STATE, SET_PARAMETER)
_GRADIENT_PARAMETERS = ("tape", "seeds", "wanted")
_FORWARDS: dict[Op, Op] = {}


def results_among(template: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """The operands that a `PY_LAYER` op returns."""
    receivers, _, _, count, _ = template
    return list(operands[len(receivers) :][:count])


@functools.cache
def gradient_of(forward: Op) -> Op:
    """The op that takes the tape of a `forward` op, and a seed or None for each of its results.

    It gives a gradient for each (depth, operand index) in `wanted`. Depth 0 means the operands of
    the first op in a chain of tapes, 1 those of its gradient op, and so on.
    """
    gradient = _structural(f"{forward.name}_grad", _GRADIENT_PARAMETERS)
    gradient = replace(gradient, traits=forward.traits & Trait.KEEPS_LAYOUT)
    _FORWARDS[gradient] = forward
    return gradient


def is_gradient(op: Op) -> bool:
    return op in _FORWARDS


def chain_of(op: Op) -> list[Op]:
    """The first op in a chain of tapes, its gradient op, and so on up to `op`."""
    return [*chain_of(_FORWARDS[op]), op] if op in _FORWARDS else [op]


def op_named(ir_name: str) -> Op:
    """The op that `Operation.name()` stands for."""
    stem, depth = ir_name, 0
    while True:
        op = BUILTINS.get(stem) or (OPS.get(stem[6:]) if stem.startswith("pd_op.") else None)
        if op is not None:
            return functools.reduce(lambda forward, _: gradient_of(forward), range(depth), op)
        if not stem.endswith("_grad"):
            raise ValueError(f"there is no op {ir_name!r}")
        stem, depth = stem.removesuffix("_grad"), depth + 1
