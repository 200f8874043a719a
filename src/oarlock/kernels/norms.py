"""The optimizer's first pass: the L2 norm of each of many tensors.

A norm is finite exactly when every element is, so the same pass detects an overflow. Squares
beyond float32's range do no harm, and a norm beyond it is reported as the largest float32.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from oarlock.core.dtypes import wide_type
from oarlock.kernels import host, triton


def l2_norms(tensors: Sequence[torch.Tensor], out: torch.Tensor | None = None) -> torch.Tensor:
    """One norm for each tensor: float32, or float64 if any tensor is."""
    device = tensors[0].device
    if all(map(host.is_plain_buffer, tensors)) and host.runs_native_kernels():
        from oarlock.backends.cpu.kernels import norms

        found = norms.l2_norms(tensors)
    elif triton.serves(device) and all(triton.is_plain_buffer(each, device) for each in tensors):
        from oarlock.backends.triton import norms as on_gpu

        return on_gpu.l2_norms(tensors, out)
    else:
        found = plain_l2_norms(tensors)
    return found if out is None else out.copy_(found)


def plain_l2_norms(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    dtype = functools.reduce(torch.promote_types, [wide_type(each.dtype) for each in tensors])
    return torch.stack([_norm(each.detach().to(dtype)) for each in tensors])


def _norm(x: torch.Tensor) -> torch.Tensor:
    if x.numel() == 0:
        return x.new_zeros(())
    limits = torch.finfo(x.dtype)
    peak = x.abs().max()
    # Dividing by the largest magnitude keeps the squares in range without a wider type.
    norm = (x / peak.clamp(min=limits.tiny)).square().sum().sqrt() * peak.clamp(min=limits.tiny)
    return torch.where(peak.isfinite(), norm.clamp(max=limits.max), peak)
