"""Backward ops give all of an op's gradients. Unlike a tape, a back end can fuse one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.gradient_sums import summed_gradients
from oarlock.core.op import Op, Precision, Rule, tensors_in


def backward_op(forward: Op, formula: Rule | None) -> Op:
    """It takes the first result's seed, the names of the parameters to differentiate, and then
    `forward`'s arguments.

    `formula` takes all but the names, and gives a term by each name, or None. The kernel, which
    serves where nothing fuses after all, runs `forward` again under autograd.
    """

    @functools.wraps(forward.kernel)
    def kernel(seed: torch.Tensor, wanted: Sequence[str], *arguments: Any) -> list[torch.Tensor]:
        named = dict(zip(forward.parameters, arguments, strict=True))
        named |= {name: named[name].clone() for name in forward.writes}
        is_nested = torch.is_grad_enabled()
        with torch.enable_grad():
            inputs = [_tracked(named[name]) for name in wanted]
            result = forward.kernel(*(named | dict(zip(wanted, inputs, strict=True))).values())
        found = summed_gradients([next(tensors_in(result))], inputs, [seed], create_graph=is_nested)
        return [_own(gradient, x, seed) for gradient, x in zip(found, inputs, strict=True)]

    def chosen(seed: Any, wanted: Sequence[str], *arguments: Any) -> list[Any] | None:
        terms = (formula and formula(seed, *arguments)) or {}
        return [terms[name] for name in wanted] if terms.keys() >= set(wanted) else None

    def sizes(*arguments: Any) -> list[Any]:
        named = dict(zip(parameters, arguments, strict=True))
        return [named[name].shape for name in named["wanted"]]

    def in_eval(seed: Any, wanted: Sequence[str], *arguments: Any) -> tuple[str, list[Any]]:
        assert forward.in_eval is not None
        name, changed = forward.in_eval(*arguments)
        return backward_name(name), [seed, wanted, *changed]

    parameters = ("seed", "wanted", *forward.parameters)
    return Op(
        backward_name(forward.name),
        kernel,
        parameters,
        precision=Precision.EXEMPT,
        sizes=sizes,
        formula=formula and chosen,
        in_eval=forward.in_eval and in_eval,
    )


def backward_name(forward: str) -> str:
    return f"{forward.rstrip('_')}_backward"


def _tracked(x: torch.Tensor) -> torch.Tensor:
    return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()


def _own(gradient: torch.Tensor | None, x: torch.Tensor, seed: torch.Tensor) -> torch.Tensor:
    """A later op may overwrite it."""
    if gradient is None:
        return torch.zeros_like(x)
    is_shared = gradient.untyped_storage() is seed.untyped_storage() or 0 in gradient.stride()
    return gradient.clone() if is_shared else gradient
