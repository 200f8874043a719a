"""SwiGLU."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from oarlock.kernels.fused.node import Tensors


class Swiglu:
    """`silu(gate) * value`. It saves nothing but its inputs."""

    def forward(self, gate: torch.Tensor, value: torch.Tensor) -> tuple[Tensors, Tensors]:
        return [F.silu(gate).mul_(value)], []

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        gate, value = inputs
        return torch.ops.aten.silu_backward(grad * value, gate), F.silu(gate).mul_(grad)
