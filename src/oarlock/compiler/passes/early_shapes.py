"""Shortens the lives of large values that are only needed for their shapes."""

from __future__ import annotations

from oarlock.ir import Block


def measure_early(block: Block) -> None:
    """Takes each shape as soon as its tensor exists.

    Gradients ask for the shapes of forward values, which would otherwise be kept until then.
    """
    for op in block.ops:
        for nested in op.nested:
            measure_early(nested)
        if op.definition.name == "shape":
            source = op.inputs[0].get_defining_op()
            block.unlink(op)
            block.link(op, block.first_op if source is None else source.following)
