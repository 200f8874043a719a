"""Tables of recipes, and what recipes share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from oarlock import ops  # noqa: F401 (it fills the registry)
from oarlock.core.backward_ops import backward_name
from oarlock.core.op import OPS, Op
from oarlock.fusion.memory import Declined
from oarlock.fusion.terms import FLOATS
from oarlock.fusion.trace import Trace

# By the name of a parameter, a function that traces its gradient.
Gradients = dict[str, Callable[[], torch.Tensor]]

_Recipe = TypeVar("_Recipe", bound=Callable[..., Any])


class Recipes(dict[Op, Callable[..., Any]]):
    def of(self, *names: str) -> Callable[[_Recipe], _Recipe]:
        """Registers a function of a trace and the arguments, as the recipe of these ops."""

        def register(function: _Recipe) -> _Recipe:
            self.update({OPS[name]: function for name in names})
            return function

        return register

    def of_backward(self, *names: str) -> Callable[[_Recipe], _Recipe]:
        """For the backward ops of these. The function takes a trace, the seed and the forward op's
        arguments, and returns `Gradients`."""

        def register(function: _Recipe) -> _Recipe:
            def chosen(t: Trace, seed: torch.Tensor, wanted: Sequence[str], *args: Any) -> Any:
                return traced(function(t, seed, *args), wanted)

            self.of(*map(backward_name, names))(chosen)
            return function

        return register


RECIPES = Recipes()
recipe, gradients_of = RECIPES.of, RECIPES.of_backward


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
