"""How ops that are more than a formula are computed by a trace, on any back end.

A recipe takes a trace and then its op's arguments, and returns what the op's kernel would. It
raises `Declined` for whatever it does not cover, and the op's kernel is then called.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.core.op import Effect, Op, Trait
from oarlock.fusion.backend import Backend
from oarlock.fusion.recipes import (  # noqa: F401
    float8,
    group_norms,
    lookup,
    losses,
    movement,
    norms,
    pointwise,
    products,
    reductions,
    selections,
    step,
)
from oarlock.fusion.recipes.registry import RECIPES


def recipe_of(
    op: Op, backend: Backend | None, dtypes: Sequence[torch.dtype] = ()
) -> Callable[..., Any] | None:
    """`dtypes` are those of the op's results."""
    if backend is not None and op in backend.recipes:
        return backend.recipes[op]
    if op in RECIPES:
        return RECIPES[op]
    if op.formula is not None:
        return functools.partial(pointwise.by_formula, op, dtypes)
    is_view = op.effect is Effect.VIEW and Trait.REARRANGES in op.traits
    return functools.partial(movement.view, op) if is_view else None
