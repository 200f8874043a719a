"""The cores of a feed-forward block, and SwiGLU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from oarlock.kernels.fused.dropout import Dropout
from oarlock.kernels.fused.node import Tensors

aten = torch.ops.aten


@dataclass(frozen=True)
class Relu:
    """Saves its result, which is zero wherever the gradient is."""

    dropout: Dropout

    def forward(
        self, projected: torch.Tensor, stored: torch.dtype, kept: torch.Tensor | None
    ) -> tuple[Tensors, Tensors]:
        hidden = _dropped_(projected, kept).relu_().to(stored)
        return [hidden.to(projected.dtype)], [hidden]

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        hidden = saved[0].to(grad.dtype)
        return hidden, aten.threshold_backward.grad_input(grad, hidden, 0, grad_input=grad), None


@dataclass(frozen=True)
class Gelu:
    """Saves its input. Where there is neither rounding nor dropout to pay for computing the
    result again, it saves that too."""

    dropout: Dropout

    def forward(
        self, projected: torch.Tensor, stored: torch.dtype, kept: torch.Tensor | None
    ) -> tuple[Tensors, Tensors]:
        rounded = projected.to(stored)
        hidden = _dropped_(F.gelu(rounded.to(projected.dtype)), kept)
        return [hidden], (rounded, hidden if kept is None and rounded is projected else None)

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        projected, hidden, kept = saved[0].to(grad.dtype), saved[1], inputs[0]
        aten.gelu_backward.grad_input(_dropped_(grad, kept), projected, grad_input=grad)
        return _dropped_(F.gelu(projected), kept) if hidden is None else hidden, grad, None


class Swiglu:
    """`silu(gate) * value`. It saves nothing but its inputs."""

    def forward(self, gate: torch.Tensor, value: torch.Tensor) -> tuple[Tensors, Tensors]:
        return [F.silu(gate).mul_(value)], []

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        gate, value = inputs
        return aten.silu_backward(grad * value, gate), F.silu(gate).mul_(grad)


def _dropped_(x: torch.Tensor, kept: torch.Tensor | None) -> torch.Tensor:
    return x if kept is None else x.mul_(kept)
