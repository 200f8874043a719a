"""Our own attention for half tensors in eager mode, which spares widening them for PyTorch's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.backends.cpu import standalone
from oarlock.backends.cpu.recipes import attention
from oarlock.fusion.memory import REFUSALS
from oarlock.fusion.trace import Trace


def own_attention(plain: Callable[..., torch.Tensor], *arguments: Any) -> torch.Tensor:
    """What `plain` gives for the op's arguments. It serves what the recipe declines, and second
    derivatives."""
    try:
        return _Attention.apply(plain, *arguments)
    except REFUSALS:
        return plain(*arguments)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plain: Callable[..., torch.Tensor], *arguments: Any) -> Any:
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        ctx.save_for_backward(*tensors)
        ctx.plain = plain
        ctx.settings = tuple(... if isinstance(x, torch.Tensor) else x for x in arguments)
        # Autograd forbids writing to a result that it knows to be a view.
        return standalone.run(_trace_forward, tensors, ctx.settings)[0].detach()

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():
            arguments = _arguments(*(each.view_as(each) for each in tensors), ctx.settings)
            inputs = [each for each, is_wanted in zip(arguments, wanted, strict=True) if is_wanted]
            found = torch.autograd.grad(ctx.plain(*arguments), inputs, seeds, create_graph=True)
        else:
            found = (*standalone.run(_trace_backward, (*seeds, *tensors), wanted, ctx.settings),)
        left = iter(found)
        return None, *(next(left) if each else None for each in wanted)


def _arguments(*given: Any) -> tuple[Any, ...]:
    """From the tensors, and then the settings, which have `...` in each tensor's place."""
    tensors = iter(given)
    return tuple(next(tensors) if each is ... else each for each in given[-1])


def _trace_forward(t: Trace, *given: Any) -> list[torch.Tensor]:
    return [attention.attend(t, *_arguments(*given))]


def _trace_backward(t: Trace, seed: torch.Tensor, *given: Any) -> list[torch.Tensor]:
    *tensors, wanted, settings = given
    gradients = attention.gradients(t, seed, *_arguments(*tensors, settings)).values()
    return [make() for make, is_wanted in zip(gradients, wanted, strict=False) if is_wanted]
