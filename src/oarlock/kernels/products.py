"""Matrix products in eager mode: our own kernel where it is the better one, and else PyTorch's.

Ours takes large half operands on a CPU, which PyTorch's is never given, and float32 ones on AMD's
CPUs, which PyTorch's library is not tuned for.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from oarlock.core.flags import FUSION
from oarlock.kernels import host
from oarlock.kernels.widening import needs_widening, product

if TYPE_CHECKING:
    from oarlock.fusion.trace import Trace

# Below this many multiplications, a Python autograd node costs more than the kernel saves.
FEWEST_PRODUCTS = 1 << 24


def matrix_product(
    x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """`x @ y + bias`, accumulated in float32 or wider and rounded once."""
    if wants_own_product(x, y, bias):
        return own_product(x, y, bias)
    return product(torch.matmul, x, y) if bias is None else product(_affine, x, y, bias)


def _affine(x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    if y.ndim != 2 or bias.ndim != 1:
        return x @ y + bias
    if x.ndim == 2:
        return torch.addmm(bias, x, y)
    return torch.addmm(bias, x.unsqueeze(0).flatten(0, -2), y).view(*x.shape[:-1], y.shape[1])


def can_run_tuned(*operands: torch.Tensor | None) -> bool:
    return (
        all(each is None or (each.is_cpu and each.layout is torch.strided) for each in operands)
        and FUSION.value
        and host.runs_native_kernels()
    )


def run_tuned(
    tracer: Callable[..., Sequence[torch.Tensor]],
    operands: Sequence[torch.Tensor],
    *settings: Hashable,
) -> list[torch.Tensor]:
    # LLVM takes a while to import, and many programs never get here.
    from oarlock.backends.cpu import standalone

    return standalone.run(tracer, operands, *settings)


def wants_own_product(x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Whether `own_product` takes these operands, and is the faster way."""
    if y.ndim < 2 or x.numel() * y.size(-1) < FEWEST_PRODUCTS or x.shape[-1:] != y.shape[-2:-1]:
        return False
    if y.ndim == 2:
        is_faster = needs_widening(x) or (x.dtype is torch.float32 and host.is_amd())
    else:
        is_faster = needs_widening(x) and x.shape[:-2] == y.shape[:-2]
    return is_faster and (bias is None or bias.shape == y.shape[-1:]) and can_run_tuned(x, y, bias)


def own_product(x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """`x @ y + bias`, where `y` is one matrix, or has one for each of `x`'s."""
    return _Product.apply(x, y, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None) -> Any:
        wants_x, wants_y, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_y else None, y if wants_x else None)
        ctx.is_batched, ctx.is_by_columns = y.ndim > 2, y.stride(-2) == 1
        return run_tuned(_trace_product, (x, y) if bias is None else (x, y, bias))[0]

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


def _trace_product(t: Trace, x: torch.Tensor, y: torch.Tensor, *bias: torch.Tensor) -> Any:
    from oarlock.fusion.terms import read

    return [t.evaluate(sum(map(read, bias), read(t.product(x, y))), x.dtype)]
