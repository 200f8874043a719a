"""Our own batch norm in eager training, which goes through memory fewer times than PyTorch's."""

from __future__ import annotations

import functools
from typing import Any

import torch

from oarlock.backends.cpu import standalone
from oarlock.fusion.recipes.norms import BatchNorm
from oarlock.fusion.recipes.registry import traced
from oarlock.fusion.trace import Trace
from oarlock.kernels.rerunning import rerun_gradients

_DIFFERENTIABLE = ("x", "weight", "bias")


def own_batch_norm(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    running: tuple[torch.Tensor, torch.Tensor],
    momentum: float,
    epsilon: float,
) -> torch.Tensor:
    """Of axis 1. It updates the `running` statistics, and its result lies as `x` does."""
    return _BatchNorm.apply(x, weight, bias, running, momentum, epsilon)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> torch.Tensor:
        x, weight, bias, running, momentum, ctx.epsilon = arguments
        operands = x, *(each.detach() for each in running), weight, bias
        result, *moments = standalone.run(_trace_forward, *operands, momentum, ctx.epsilon)
        ctx.save_for_backward(x, *moments, weight, bias)
        return result.detach()  # Autograd forbids writing to a result that it knows to be a view.

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        x, *_, weight, bias = operands = ctx.saved_tensors
        if torch.is_grad_enabled():  # For a second derivative, which PyTorch's kernel has.
            plain = functools.partial(_plain, ctx.epsilon)
            return *rerun_gradients(plain, (x, weight, bias), seed.contiguous()), None, None, None
        needs = ctx.needs_input_grad[:3]
        found = iter(standalone.run(_trace_backward, seed, *operands, ctx.epsilon, needs))
        return *(next(found) if each else None for each in needs), None, None, None


def _plain(epsilon: float, x: torch.Tensor, weight: Any, bias: Any) -> torch.Tensor:
    return torch.batch_norm(x.contiguous(), weight, bias, None, None, True, 0.0, epsilon, False)


def _trace_forward(t: Trace, *arguments: Any) -> list[torch.Tensor]:
    *operands, momentum, epsilon = arguments
    norm = BatchNorm(t, *operands, True, momentum, epsilon, "NCHW", None)  # type: ignore[call-arg]
    return [norm.output(), *norm.moments]


def _trace_backward(t: Trace, seed: torch.Tensor, *arguments: Any) -> list[torch.Tensor]:
    *operands, epsilon, needs = arguments
    norm = BatchNorm(t, *operands, True, 0.0, epsilon, "NCHW", None, operands[1:3])  # type: ignore[call-arg]
    wanted = [name for name, needed in zip(_DIFFERENTIABLE, needs, strict=True) if needed]
    return traced(norm.gradients(seed), wanted)
