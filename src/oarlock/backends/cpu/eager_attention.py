"""Our own attention for half tensors in eager mode, which spares widening them for PyTorch's."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch

from oarlock.backends.cpu import standalone
from oarlock.backends.cpu.recipes import attention
from oarlock.fusion.memory import REFUSALS
from oarlock.fusion.trace import Trace
from oarlock.kernels.rerunning import rerun_gradients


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
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in arguments))
        ctx.settings = [None if isinstance(x, torch.Tensor) else x for x in arguments]
        ctx.plain = plain
        # Autograd forbids writing to a result that it knows to be a view.
        return standalone.run(_trace_forward, *arguments)[0].detach()

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        pairs, wanted = zip(ctx.saved_tensors, ctx.settings, strict=True), ctx.needs_input_grad[1:]
        arguments = [setting if x is None else x for x, setting in pairs]
        if torch.is_grad_enabled():
            return None, *rerun_gradients(ctx.plain, arguments, seed)
        found = iter(standalone.run(_trace_backward, wanted, seed, *arguments))
        return None, *(next(found) if each else None for each in wanted)


def _trace_forward(t: Trace, *arguments: Any) -> list[torch.Tensor]:
    return [attention.attend(t, *arguments)]


def _trace_backward(t: Trace, wanted: tuple[bool, ...], *arguments: Any) -> list[torch.Tensor]:
    gradients = attention.gradients(t, *arguments).values()
    return [make() for make in itertools.compress(gradients, wanted)]
