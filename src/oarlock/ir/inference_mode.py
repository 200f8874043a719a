"""How the ops that behave differently in training are switched to their eval form."""

from __future__ import annotations

from oarlock.core.op import OPS
from oarlock.ir.operation import Operation


def switch_to_inference(op: Operation) -> None:
    """Changes `op` in place. One that does not depend on the mode is left alone."""
    named = dict(zip(op.definition.parameters, op.arguments(), strict=True))
    if op.definition.in_eval is not None:
        name, arguments = op.definition.in_eval(*named.values())
        op.definition = OPS[name]
        op.set_arguments(arguments)
    elif "training" in named:
        op.set_arguments(list((named | {"training": False}).values()))
