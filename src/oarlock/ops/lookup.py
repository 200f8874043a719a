"""Embedding lookup."""

from __future__ import annotations

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import HALF_TYPES, as_dtype
from oarlock.core.op import Casts, Precision, Trait
from oarlock.core.typing import DTypeLike


@internal_op(
    legacy=("lookup_table", "lookup_table_v2"),
    precision=Precision.FLOAT32,
    casts=Casts.RESULT,
    traits=Trait.SAVES_NO_RESULT,
    backward=True,
    sizes=lambda x, weight: (*x.shape, weight.shape[1]),
)
def embedding(
    x: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: int | None,
    sparse: bool,
    scale_grad_by_freq: bool,
    out_dtype: DTypeLike | None = None,
) -> torch.Tensor:
    """The rows of `weight` at `x`, in `out_dtype`. The table itself is never cast."""
    _check_ids(x, len(weight))
    result_type = weight.dtype if out_dtype is None else as_dtype(out_dtype).torch_type
    table, ids = weight, x
    needs_gradient = weight.requires_grad and torch.is_grad_enabled()
    if weight.dtype in HALF_TYPES and weight.is_cpu and needs_gradient and not sparse:
        # PyTorch would sum a repeated id's gradients in half. Widening the distinct rows avoids it.
        distinct, ids = x.unique(return_inverse=True)
        table = torch.nn.functional.embedding(distinct, weight).float()
    rows = torch.nn.functional.embedding(
        ids, table, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
    ).to(result_type)
    return rows if padding_idx is None else rows.masked_fill((x == padding_idx).unsqueeze(-1), 0)


@internal_op(writes=("weight",), untracked=True)
def embedding_renorm_(
    weight: torch.Tensor, x: torch.Tensor, max_norm: float, norm_type: float
) -> torch.Tensor:
    """Shrinks the rows at `x` that are longer than `max_norm`, unseen by autograd."""
    _check_ids(x, len(weight))
    torch.embedding_renorm_(weight.detach(), x, max_norm, norm_type)
    return weight


def _check_ids(ids: torch.Tensor, rows: int) -> None:
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError("embedding ids must be int32 or int64")
    # Other devices check in their own kernels, and reading here would make them wait.
    if ids.is_cpu and ids.numel():
        for id_ in map(int, ids.aminmax()):
            if not 0 <= id_ < rows:
                raise ValueError(f"embedding id {id_} is out of range for a table of {rows} rows")
