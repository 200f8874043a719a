"""Merges the rows of a sparse gradient."""

from __future__ import annotations

import torch

from oarlock.core.dtypes import wide_type
from oarlock.core.torch_private import sparse_rows, sparse_values
from oarlock.kernels import host

_FEWEST_NATIVE_ELEMENTS = 1 << 14


def merged(x: torch.Tensor) -> torch.Tensor:
    """`x` with each row once, and in order. Half rows are widened, as their sum may overflow."""
    if x.is_coalesced() or x.requires_grad or x.sparse_dim() != 1:
        return plain_merged(x)
    values = sparse_values(x)
    is_large = values.ndim == 2 and values.numel() >= _FEWEST_NATIVE_ELEMENTS
    keys_fit = len(x).bit_length() + len(values).bit_length() <= 63
    if not (is_large and keys_fit and host.is_plain_buffer(values) and host.runs_native_kernels()):
        return plain_merged(x)
    from oarlock.backends.cpu.kernels.lookup import sums_of_distinct

    rows, sums = sums_of_distinct(values, sparse_rows(x))
    return torch.sparse_coo_tensor(
        rows[None], sums, x.shape, check_invariants=False, is_coalesced=True
    )


def plain_merged(x: torch.Tensor) -> torch.Tensor:
    return x.to(wide_type(x.dtype)).coalesce()
