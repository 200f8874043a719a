"""Our own matrix product in eager mode, as a node of autograd."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.cpu import standalone
from oarlock.fusion.terms import read
from oarlock.fusion.trace import Trace


def own_product(x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """`x @ y + bias`, where `y` is one matrix, or has one for each of `x`'s."""
    return _Product.apply(x, y, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None) -> Any:
        wants_x, wants_y, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_y else None, y if wants_x else None)
        ctx.is_batched, ctx.is_by_columns = y.ndim > 2, y.stride(-2) == 1
        return standalone.run(_trace_product, x, y, bias)[0]

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        (seed,), (x, y) = seeds, ctx.saved_tensors
        rows, of_y = seed if ctx.is_batched else seed.reshape(-1, seed.size(-1)), None
        if x is not None:
            # In the matrix's own order, so that accumulating it is no transposition.
            inputs = x.reshape(*rows.shape[:-1], -1)
            left, right = (rows, inputs) if ctx.is_by_columns else (inputs, rows)
            of_y = own_product(left.mT, right, None)
            of_y = of_y.mT if ctx.is_by_columns else of_y
        of_x = None if y is None else own_product(seed, y.mT, None)
        return of_x, of_y, rows.sum_to_size(seed.size(-1)) if ctx.needs_input_grad[2] else None


def _trace_product(t: Trace, x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None) -> Any:
    sums = read(t.product(x, y))
    return [t.evaluate(sums if bias is None else sums + read(bias), x.dtype)]
