"""A half product with a large matrix, which is widened a few columns at a time.

A vocabulary's matrix and its gradient, widened whole, would take more memory than half saves.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from oarlock.kernels.widening import needs_widening, product

_PANEL_ELEMENTS = 1 << 20
# Narrower panels would slow the float32 product.
_FEWEST_COLUMNS = 512


def wants_panels(x: torch.Tensor, matrix: torch.Tensor) -> bool:
    is_large = matrix.ndim == 2 and matrix.numel() > 4 * _PANEL_ELEMENTS
    return is_large and x.shape[-1:] == matrix.shape[:1] and needs_widening(x)


def panel_product(x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """`x @ matrix + bias`, accumulated in float32 and rounded once."""
    rows = _PanelProduct.apply(x.reshape(-1, x.shape[-1]), matrix, bias)
    return rows.view(*x.shape[:-1], matrix.shape[1])


def _panels(matrix: torch.Tensor) -> Iterator[slice]:
    width = max(_PANEL_ELEMENTS // len(matrix), _FEWEST_COLUMNS)
    return (slice(start, start + width) for start in range(0, matrix.shape[1], width))


class _PanelProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> Any:
        ctx.save_for_backward(x, matrix)
        wide, result = x.float(), x.new_empty(len(x), matrix.shape[1])
        for columns in _panels(matrix):
            part = wide @ matrix[:, columns].float()
            result[:, columns] = part if bias is None else part.add_(bias[columns])
        return result

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        (seed,), (x, matrix) = seeds, ctx.saved_tensors
        wants_x, wants_matrix, wants_bias = ctx.needs_input_grad
        bias_grad = seed.sum(0) if wants_bias else None
        if torch.is_grad_enabled():
            return product(torch.mm, seed, matrix.T), product(torch.mm, x.T, seed), bias_grad
        wide = x.float()
        x_grad, matrix_grad = torch.zeros_like(wide), torch.empty_like(matrix)
        for columns in _panels(matrix):
            part = seed[:, columns].float()
            if wants_x:
                x_grad.addmm_(part, matrix[:, columns].float().T)
            if wants_matrix:
                # In the matrix's own order, so that narrowing is no transposition.
                is_by_rows = matrix.stride(1) == 1
                matrix_grad[:, columns] = wide.T @ part if is_by_rows else (part.T @ wide).T
        return x_grad.to(x.dtype), matrix_grad if wants_matrix else None, bias_grad
