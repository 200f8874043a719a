"""An op that gives results, which were computed without history, a gradient of the user's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

Function = Callable[..., Sequence[torch.Tensor]]


class Case(NamedTuple):
    """What one of the op's blocks stands for. A program holds it as a plain tuple."""

    # Which results have a seed. None is any of them, with zeros for the rest.
    seeded: list[bool] | None
    # The receivers whose gradients it yields.
    answered: list[int]
    # Why the user's backward could not be recorded for this case, if it could not.
    problem: str | None = None


def certain_receivers(cases: Sequence[Any]) -> set[int]:
    """Those that get a gradient whichever results have a seed."""
    answers = [set(each.answered) for each in map(Case._make, cases) if each.problem is None]
    return set.intersection(*answers) if answers else set()


def run_py_layer(
    blocks: Sequence[Function],
    receivers: Sequence[torch.Tensor],
    cases: Sequence[Any],
    origins: Sequence[int | None],
    count: int,
    inputs: Sequence[torch.Tensor],
) -> Sequence[torch.Tensor]:
    """The kernel of `builtin.PY_LAYER`."""
    if not torch.is_grad_enabled():
        return inputs[:count]
    plan = _Plan(blocks, [*map(Case._make, cases)], origins, [each.shape for each in receivers])
    return _Node.apply(plan, list(inputs[:count]), *receivers, *inputs[count:])


class _Plan(NamedTuple):
    blocks: Sequence[Function]
    cases: list[Case]
    origins: Sequence[int | None]
    shapes: list[torch.Size]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, plan: _Plan, outputs: list[torch.Tensor], *operands: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        results, kept = [each.detach() for each in outputs], list(operands[len(plan.shapes) :])
        for at, origin in enumerate(plan.origins):
            if origin is not None:  # As a result it has a history, for a second derivative.
                kept[at] = results[origin]
        seedable = [each.seeded for each in plan.cases if each.seeded is not None]
        unseeded = [at for at, x in enumerate(zip(*seedable, strict=True)) if not any(x)]
        node.mark_non_differentiable(*(results[at] for at in unseeded))
        node.plan = plan
        node.save_for_backward(*kept)
        node.set_materialize_grads(plan.cases[0].seeded is None)
        return tuple(results)

    @staticmethod
    def backward(node: Any, *seeds: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        plan: _Plan = node.plan
        seeded = [each is not None for each in seeds]
        gradients: list[torch.Tensor | None] = [None] * (len(node.needs_input_grad) - 2)
        for case, block in zip(plan.cases, plan.blocks, strict=True):
            if case.seeded not in (None, seeded):
                continue
            if case.problem is not None:
                raise ValueError(case.problem)
            for at, gradient in zip(case.answered, block(*seeds, *node.saved_tensors), strict=True):
                if gradient.shape != plan.shapes[at]:
                    raise ValueError(
                        f"a PyLayer's backward gave a gradient of shape {list(gradient.shape)} "
                        f"for an input of shape {list(plan.shapes[at])}"
                    )
                gradients[at] = gradient
        return None, None, *gradients
