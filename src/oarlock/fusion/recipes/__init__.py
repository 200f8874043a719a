"""How ops are computed by a trace, and so by native kernels.

A recipe takes a trace and then its op's arguments, and returns what the op's kernel would. It
raises `Declined` for whatever it does not cover, and the op then runs as it always does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from oarlock.backends.cpu.recipes import attention, convolution, step  # noqa: F401
from oarlock.core.op import Op
from oarlock.fusion.recipes import (  # noqa: F401
    lookup,
    losses,
    movement,
    norms,
    pointwise,
    products,
    reductions,
)
from oarlock.fusion.recipes.registry import RECIPES, backward_name

__all__ = ["RECIPES", "backward_name", "recipe_of"]


def recipe_of(op: Op) -> Callable[..., Any] | None:
    """An op's formula is its recipe. The tiled ones are this package's own."""
    if op.formula is not None:
        return functools.partial(pointwise.by_formula, op)
    return RECIPES.get(op.name)
