"""Merges the rows of a sparse gradient."""

from __future__ import annotations

import numpy as np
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
    if not (is_large and host.is_plain_buffer(values) and host.runs_native_kernels()):
        return plain_merged(x)
    from oarlock.kernels.native.lookup import sum_by_id

    rows, places = map(torch.from_numpy, _distinct(sparse_rows(x).numpy(), len(x)))
    sums = values.new_empty((len(rows), values.size(1)), dtype=torch.float32)
    sum_by_id(values, places, sums)
    return torch.sparse_coo_tensor(
        rows[None], sums, x.shape, check_invariants=False, is_coalesced=True
    )


def _distinct(rows: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with the inverse. Sorting numbers is several times quicker than sorting indices,
    so each row carries its position in its low bits."""
    bits = len(rows).bit_length()
    if limit.bit_length() + bits > 63:
        return np.unique(rows, return_inverse=True)
    keys = np.sort(rows << bits | np.arange(len(rows)))
    ordered, places = keys >> bits, np.empty_like(rows)
    is_first = np.concatenate(([True], ordered[1:] != ordered[:-1]))
    places[keys & ((1 << bits) - 1)] = is_first.cumsum() - 1
    return ordered[is_first], places


def plain_merged(x: torch.Tensor) -> torch.Tensor:
    return x.to(wide_type(x.dtype)).coalesce()
