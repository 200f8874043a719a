"""Products with a matrix that is a list of entries. Each is the other's gradient, so that neither
pass makes a dense matrix, or a row for each entry."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.dtypes import wide_type

_ELEMENTS_AT_ONCE = 1 << 20


def times_dense(
    values: torch.Tensor, places: torch.Tensor, rows: int, dense: torch.Tensor
) -> torch.Tensor:
    """The matrix of `rows` that has `values` at `places`, times `dense`."""
    dtype = torch.promote_types(values.dtype, dense.dtype)
    wide = wide_type(dtype)
    return _TimesDense.apply(values.to(wide), dense.to(wide), places, rows).to(dtype)


def sampled(left: torch.Tensor, right: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """`left @ right.T`, at `places` alone."""
    dtype = torch.promote_types(left.dtype, right.dtype)
    wide = wide_type(dtype)
    return _Sampled.apply(left.to(wide), right.to(wide), places).to(dtype)


class _TimesDense(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, values: torch.Tensor, dense: torch.Tensor, places: torch.Tensor, rows: int
    ) -> torch.Tensor:
        node.save_for_backward(values, dense, places)
        matrix = torch.sparse_coo_tensor(places, values, (rows, len(dense)), check_invariants=False)
        return torch.sparse.mm(matrix, dense.contiguous())

    @staticmethod
    def backward(node: Any, seed: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        values, dense, places = node.saved_tensors
        wants = node.needs_input_grad
        return (
            sampled(seed, dense.conj(), places) if wants[0] else None,
            times_dense(values.conj(), places.flip(0), len(dense), seed) if wants[1] else None,
            None,
            None,
        )


class _Sampled(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, left: torch.Tensor, right: torch.Tensor, places: torch.Tensor
    ) -> torch.Tensor:
        node.save_for_backward(left, right, places)
        parts = places.split(max(_ELEMENTS_AT_ONCE // max(left.shape[1], 1), 1), 1)
        return torch.cat([(left[rows] * right[columns]).sum(1) for rows, columns in parts])

    @staticmethod
    def backward(node: Any, seed: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        left, right, places = node.saved_tensors
        wants = node.needs_input_grad
        return (
            times_dense(seed, places, len(left), right.conj()) if wants[0] else None,
            times_dense(seed, places.flip(0), len(right), left.conj()) if wants[1] else None,
            None,
        )
