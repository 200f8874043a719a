"""Frees the sizes that a file of Paddle's declares, but that its model does not depend on.

Paddle ignores those, and so does our predictor. But the sizes in a file that we write are binding.
"""

from __future__ import annotations

from contextlib import suppress

from oarlock.core.op import Trait
from oarlock.exchange import Model


def opened(model: Model) -> Model:
    """A size becomes unknown if the model can be read with it doubled, and no rank changes."""
    if (reread := model.reread) is None:
        return model
    for at, axis in [(at, axis) for at, x in enumerate(model.inputs) for axis in range(x.ndim)]:
        shapes = [list(each.shape) for each in model.inputs]
        if shapes[at][axis] > 0:
            shapes[at][axis] *= 2
            with suppress(ValueError):
                reread(shapes)
                wider = model.accepting(shapes)
                model = wider if _ranks(wider) == _ranks(model) else model
    return model


def _ranks(model: Model) -> list[int]:
    ops = model.program.global_block().walk()
    varying = [x for op in ops if Trait.RANK_VARIES in op.definition.traits for x in op.returned]
    return [each.ndim for each in (*varying, *model.outputs)]
