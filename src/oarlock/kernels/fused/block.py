"""A transformer's residual block. Attention and feed-forward differ only in their core:

    x -> [norm] -> linear -> core -> linear -> dropout -> + x -> [norm]

What is saved for backward is rounded to the type of `x` in forward too, so it overflows as on a
GPU. A norm that comes first is never saved, and a core saves as little as it can afford to.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from oarlock.kernels.fused.dropout import Dropout
from oarlock.kernels.fused.node import Tensors, cast
from oarlock.kernels.fused.norms import LayerNorm
from oarlock.kernels.host import multiplies_pairs
from oarlock.kernels.products import matrix_product
from oarlock.kernels.widening import needs_widening


class Core(Protocol):
    """What lies between the two linear layers. It leaves its dropout's factor to the second."""

    @property
    def dropout(self) -> Dropout: ...

    def forward(
        self, projected: torch.Tensor, stored: torch.dtype, *inputs: Any
    ) -> tuple[Tensors, Tensors]:
        """The hidden rows and any other result, and what to save. It may overwrite `projected`."""

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        """The hidden rows again, then the gradients of `projected` and of each input.

        It may overwrite `grad`.
        """


class Operands(NamedTuple):
    """A block's inputs, which the core's follow. `x` is [rows, width]; a weight is [in, out]."""

    x: Any
    norm_scale: Any
    norm_shift: Any
    in_weight: Any
    in_bias: Any
    out_weight: Any
    out_bias: Any
    kept: Any


_OWN = len(Operands._fields)


@dataclass(frozen=True)
class Block:
    """With `recomputes_sum`, the core saves its hidden rows first, and the input of a norm that
    comes last is made from them again. That is worth it where the second linear layer is small."""

    core: Core
    dropout: Dropout
    norm_first: bool
    epsilon: float
    adds_residual: bool
    recomputes_sum: bool = False

    def forward(self, *inputs: Any) -> tuple[Tensors, Tensors]:
        own = Operands(*inputs[:_OWN])
        stored, work = own.x.dtype, _work_type(own.x)
        x = rows = cast(own.x, work)
        if self.norm_first:
            (rows, *_), _ = self._normalized(x, own, work)

        projected = _linear(rows, cast(own.in_weight, work), cast(own.in_bias, work))
        (hidden, *others), core_saved = self.core.forward(projected, stored, *inputs[_OWN:])
        total = self._sum(x, hidden, cast(own.out_weight, work), own)

        if self.norm_first:
            return (cast(total, stored), *others), (None, None, None, *core_saved)
        total = total if self.recomputes_sum else cast(total, stored)
        (result, *_), statistics = self._normalized(total, own, stored)
        return (result, *others), (None if self.recomputes_sum else total, *statistics, *core_saved)

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        own, wants = Operands(*inputs[:_OWN]), Operands(*wanted[:_OWN])
        norm_input, statistics, core_saved = saved[0], saved[1:3], saved[3:]
        work = _work_type(own.x)
        x = rows = cast(own.x, work)
        out_weight, hidden = cast(own.out_weight, work), None

        def through_norm(grad: torch.Tensor) -> Tensors:
            return LayerNorm(self.epsilon, work).backward(
                grad,
                (norm_input, own.norm_scale, own.norm_shift),
                statistics,
                (True, wants.norm_scale, wants.norm_shift),
            )

        if self.norm_first:
            norm_input = x
            (rows, *_), statistics = self._normalized(x, own, work)
        else:
            if self.recomputes_sum:
                hidden = cast(core_saved[0], work)
                norm_input = self._sum(x, hidden, out_weight, own)
            grad, *norm_grads = through_norm(grad)
        grad_total = cast(grad, work)
        grad_branch = self.dropout.apply(grad_total, own.kept)
        grad_out_bias = _column_sums(grad_branch) if wants.out_bias else None
        grad_branch = self.core.dropout.apply(grad_branch, None)

        recomputed, grad_projected, *core_grads = self.core.backward(
            matrix_product(grad_branch, out_weight.T), inputs[_OWN:], core_saved, wanted[_OWN:]
        )
        hidden = recomputed if hidden is None else hidden
        grad_in_bias = _column_sums(grad_projected) if wants.in_bias else None
        grad_in_weight = _weight_gradient(rows, grad_projected) if wants.in_weight else None
        grad_out_weight = _weight_gradient(hidden, grad_branch) if wants.out_weight else None

        grad_x = None
        if self.norm_first:
            grad_rows = matrix_product(grad_projected, cast(own.in_weight, work).T)
            grad_x, *norm_grads = through_norm(grad_rows)
            grad_x = grad_x.add_(grad_total) if self.adds_residual else grad_x
        elif wants.x:
            grad_x = matrix_product(grad_projected, cast(own.in_weight, work).T)
            grad_x = grad_x.add_(grad_total) if self.adds_residual else grad_x
        linear_grads = (grad_in_weight, grad_in_bias, grad_out_weight, grad_out_bias)
        return (grad_x, *norm_grads, *linear_grads, None, *core_grads)

    def _normalized(
        self, x: torch.Tensor, own: Operands, dtype: torch.dtype
    ) -> tuple[Tensors, Tensors]:
        return LayerNorm(self.epsilon, dtype).forward(x, own.norm_scale, own.norm_shift)

    def _sum(
        self, x: torch.Tensor, hidden: torch.Tensor, weight: torch.Tensor, own: Operands
    ) -> torch.Tensor:
        """The second linear layer, dropout and the residual."""
        bias, factor = cast(own.out_bias, x.dtype), self.core.dropout.factor
        branch = _linear(hidden, weight, bias, factor)
        return self.dropout.apply(branch, own.kept, x if self.adds_residual else None)


def _work_type(x: torch.Tensor) -> torch.dtype:
    """The type of the products' operands."""
    return torch.float32 if needs_widening(x) and not multiplies_pairs(x.dtype) else x.dtype


def _linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, factor: float = 1.0
) -> torch.Tensor:
    """`factor * x @ weight + bias`."""
    if factor == 1:
        return matrix_product(x, weight, bias)
    scaled = matrix_product(x, weight)
    return scaled.mul_(factor) if bias is None else bias.add(scaled, alpha=factor)


def _column_sums(grad: torch.Tensor) -> torch.Tensor:
    # On a CPU, this product takes less than half the time of `sum`.
    is_quick = grad.is_cpu and grad.dtype is torch.float32
    return grad.new_ones(len(grad)) @ grad if is_quick else grad.sum(0)


def _weight_gradient(x: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    return matrix_product(cast(x, grad.dtype).T, grad)
