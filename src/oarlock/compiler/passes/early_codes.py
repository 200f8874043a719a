"""Has forward leave a float8 layer's input as codes, so that backward keeps one byte of it."""

from __future__ import annotations

from oarlock.ir import Block, Operation, Value


def quantize_early(block: Block) -> None:
    """Moves each `float8_saved_input` up beside the first layer that reads the same value.

    It is pure, and has no other operand.
    """
    first_layers: dict[Value, Operation] = {}
    for op in block.ops:
        for nested in op.nested:
            quantize_early(nested)
        if op.definition.name == "float8_linear":
            first_layers.setdefault(op.inputs[0], op)
        elif op.definition.name == "float8_saved_input" and op.inputs[0] in first_layers:
            block.unlink(op)
            block.link(op, first_layers[op.inputs[0]])
