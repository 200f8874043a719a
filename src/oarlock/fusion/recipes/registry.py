"""The table of recipes, by the names of their ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from oarlock.fusion.memory import Declined
from oarlock.fusion.trace import Trace

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# Kernels compare ids and labels as float32, which holds every integer below this.
EXACT_IN_FLOAT32 = 1 << 24
RECIPES: dict[str, Callable[..., Any]] = {}
# By the name of a parameter, a function that traces its gradient.
Gradients = dict[str, Callable[[], torch.Tensor]]

_Recipe = TypeVar("_Recipe", bound=Callable[..., Any])


def recipe(*names: str) -> Callable[[_Recipe], _Recipe]:
    """Registers a function of a trace and the arguments, as the recipe of these ops."""

    def register(function: _Recipe) -> _Recipe:
        RECIPES.update(dict.fromkeys(names, function))
        return function

    return register


def backward_name(forward: str) -> str:
    """The name of the op, and of the recipe, that stands in for `forward`'s tape."""
    return f"{forward}_vjp"


def gradients_of(*names: str) -> Callable[[_Recipe], _Recipe]:
    """For an op that would otherwise keep a tape. The function takes a trace, the seed and the
    op's own arguments, and returns `Gradients`."""

    def register(function: _Recipe) -> _Recipe:
        def chosen(t: Trace, seed: torch.Tensor, wanted: Sequence[str], *args: Any) -> list[Any]:
            return traced(function(t, seed, *args), wanted)

        recipe(*map(backward_name, names))(chosen)
        return function

    return register


def traced(gradients: Gradients, wanted: Sequence[str]) -> list[torch.Tensor]:
    """The `wanted` gradients, in that order. The others are never traced."""
    require(all(each in gradients for each in wanted))
    return [gradients[each]() for each in wanted]


def require(condition: object) -> None:
    """Declines the op unless `condition` holds."""
    if not condition:
        raise Declined


def require_floats(*operands: Any) -> None:
    """Numbers and None pass."""
    require(all(x.dtype in FLOATS for x in operands if isinstance(x, torch.Tensor)))
