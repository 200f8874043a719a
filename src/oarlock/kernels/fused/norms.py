"""Norms of each row, which compute wide and save only their narrow input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from oarlock.core.dtypes import wide_type
from oarlock.kernels.fused.node import Tensors, cast


@dataclass(frozen=True)
class LayerNorm:
    """Its results are the rows in `dtype`, their means, and their inverse deviations."""

    epsilon: float
    dtype: torch.dtype

    def forward(
        self, x: torch.Tensor, scale: torch.Tensor | None, shift: torch.Tensor | None
    ) -> tuple[Tensors, Tensors]:
        wide = wide_type(x.dtype)
        scale = x.new_ones(x.shape[1], dtype=wide) if scale is None else cast(scale, wide)
        # Given a wide scale, the CPU's kernel widens as it reads. Its own backward sums in half.
        is_direct = x.is_cpu and not torch.is_grad_enabled()
        x, shift = x if is_direct else cast(x, wide), cast(shift, wide)
        result, *statistics = torch.native_layer_norm(x, x.shape[1:], scale, shift, self.epsilon)
        return (cast(result, self.dtype), *statistics), statistics

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        mean, rstd = saved
        grad, x, scale, shift = (cast(each, mean.dtype) for each in (grad, *inputs))
        return torch.ops.aten.native_layer_norm_backward.default(
            grad, x, x.shape[1:], mean, rstd, scale, shift, wanted
        )


@dataclass(frozen=True)
class RmsNorm:
    """`x / sqrt(mean(x ** 2) + epsilon) * scale + shift`, along each row."""

    epsilon: float

    def forward(
        self, x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor | None
    ) -> tuple[Tensors, Tensors]:
        wide = x.to(wide_type(x.dtype))
        inverse = wide.square().mean(1, keepdim=True).add_(self.epsilon).rsqrt_()
        result = (wide * inverse).mul_(scale.to(wide.dtype))
        return [(result if shift is None else result.add_(shift)).to(x.dtype)], [inverse]

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        (inverse,) = saved
        grad, x, scale = (each.to(inverse.dtype) for each in (grad, *inputs[:2]))
        normalized = x * inverse
        weighted = grad * normalized
        along_x = (weighted @ scale).div_(x.shape[1]).unsqueeze(1)
        grad_x = (grad * scale).addcmul_(normalized, along_x, value=-1).mul_(inverse)
        return grad_x, weighted.sum(0), grad.sum(0) if wanted[2] else None
