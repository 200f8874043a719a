"""Matrix products in eager mode: our own kernel where it is the better one, and else PyTorch's.

Ours takes large half operands on a CPU, which PyTorch's is never given, and float32 ones on AMD's
CPUs, which PyTorch's library is not tuned for.
"""

from __future__ import annotations

import torch

from oarlock.core.flags import FUSION
from oarlock.kernels import host
from oarlock.kernels.widening import needs_widening, product

# Below this many multiplications, a Python autograd node costs more than the kernel saves.
FEWEST_PRODUCTS = 1 << 24


def matrix_product(
    x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """`x @ y + bias`, accumulated in float32 or wider and rounded once."""
    if wants_own_product(x, y, bias):
        from oarlock.backends.cpu.eager_product import own_product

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


def wants_own_product(x: torch.Tensor, y: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Whether `own_product` takes these operands, and is the faster way."""
    if y.ndim < 2 or x.numel() * y.shape[-1] < FEWEST_PRODUCTS or x.shape[-1:] != y.shape[-2:-1]:
        return False
    if y.ndim == 2:
        is_faster = needs_widening(x) or (x.dtype is torch.float32 and host.is_amd())
    else:
        is_faster = needs_widening(x) and x.shape[:-2] == y.shape[:-2]
    return is_faster and (bias is None or bias.shape == y.shape[-1:]) and can_run_tuned(x, y, bias)
