"""Joins a kernel that has its own backward to autograd, as one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from oarlock.kernels.rerunning import rerun_gradients

Tensors = Sequence[Any]  # Each is a tensor, or None for one that is absent.


class Kernel(Protocol):
    def forward(self, *inputs: Any) -> tuple[Tensors, Tensors]:
        """The results, and what backward needs besides the inputs.

        It must work under autograd too, and give the same results again: that is how a gradient
        is differentiated. So a dropout mask is an input.
        """

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        """Each input's gradient, from the first result's. It may write to none of its arguments."""


def run(kernel: Kernel, *inputs: torch.Tensor | None) -> Tensors:
    """The kernel's results. Only the first has a gradient."""
    return _Node.apply(kernel, *inputs)


def cast(tensor: torch.Tensor | None, dtype: torch.dtype) -> Any:
    """Quicker than `to` when there is nothing to do."""
    return tensor if tensor is None or tensor.dtype is dtype else tensor.to(dtype)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Kernel, *inputs: Any) -> tuple[torch.Tensor, ...]:
        results, saved = kernel.forward(*inputs)
        ctx.kernel = kernel
        ctx.save_for_backward(*inputs, *saved)
        ctx.mark_non_differentiable(*results[1:])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor, *unused: Any) -> tuple[torch.Tensor | None, ...]:
        wanted, tensors = ctx.needs_input_grad[1:], ctx.saved_tensors
        inputs, saved = tensors[: len(wanted)], tensors[len(wanted) :]
        kernel: Kernel = ctx.kernel
        grads: Tensors
        if torch.is_grad_enabled():
            grads = rerun_gradients(lambda *each: kernel.forward(*each)[0][0], inputs, grad)
        else:
            grads = kernel.backward(grad, inputs, saved, wanted)
        # A half weight's gradient must overflow even where it is then accumulated in float32.
        rounded = [
            cast(each, x.dtype) if is_wanted else None
            for each, x, is_wanted in zip(grads, inputs, wanted, strict=True)
        ]
        return (None, *rounded)
