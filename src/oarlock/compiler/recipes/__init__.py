"""How ops are computed by a trace, and so by native kernels.

A recipe takes a trace and then its op's arguments, and returns what the op's kernel would. It
raises `Declined` for whatever it does not cover, and the op then runs as it always does.
"""

from oarlock.compiler.recipes import (  # noqa: F401
    attention,
    convolution,
    lookup,
    losses,
    movement,
    norms,
    pointwise,
    products,
    reductions,
    step,
)
from oarlock.compiler.recipes.registry import RECIPES, backward_name

__all__ = ["RECIPES", "backward_name"]
