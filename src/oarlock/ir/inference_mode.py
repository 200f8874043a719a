"""How the ops that behave differently in training are switched to their eval form."""

from __future__ import annotations

from oarlock.core.op import OPS
from oarlock.ir.operation import Operation


def switch_to_inference(op: Operation) -> None:
    """Changes `op` in place. One that does not depend on the mode is left alone."""
    named = dict(zip(op.definition.parameters, op.arguments(), strict=True))
    if op.name() == "pd_op.dropout":
        op.definition = OPS["scale"]
        factor = 1.0 if named["upscale"] else 1 - named["p"]
        op._set_arguments([named["x"], factor, 0.0, True, None])
    elif op.name() == "pd_op.flash_attn_with_dropout":
        op.definition = OPS["flash_attn"]
        op._set_arguments(list((named | {"dropout": 0.0}).values()))
    elif "training" in named:
        op._set_arguments(list((named | {"training": False}).values()))
