"""Embedding lookup."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import within
from oarlock.core.dtypes import HALF_TYPES, as_dtype
from oarlock.core.flags import EMBEDDING_DETERMINISTIC
from oarlock.core.op import Casts, Precision, Trait
from oarlock.core.torch_private import deterministic_kernels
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
    x = _checked_ids(x, len(weight))
    result_type = weight.dtype if out_dtype is None else as_dtype(out_dtype).torch_type
    table, ids = weight, x
    needs_gradient = weight.requires_grad and torch.is_grad_enabled()
    if weight.dtype in HALF_TYPES and weight.is_cpu and needs_gradient and not sparse:
        # PyTorch would sum a repeated id's gradients in half. Widening the distinct rows avoids it.
        distinct, ids = x.unique(return_inverse=True)
        table = torch.nn.functional.embedding(distinct, weight).float()
    if needs_gradient and not sparse and EMBEDDING_DETERMINISTIC.value:
        rows = _SummedInOrder.apply(table, ids, scale_grad_by_freq)
    else:
        rows = torch.embedding(table, ids, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    rows = rows.to(result_type)
    return rows if padding_idx is None else rows.masked_fill((x == padding_idx).unsqueeze(-1), 0)


@internal_op(writes=("weight",), untracked=True)
def embedding_renorm_(
    weight: torch.Tensor, x: torch.Tensor, max_norm: float, norm_type: float
) -> torch.Tensor:
    """Shrinks the rows at `x` that are longer than `max_norm`, unseen by autograd."""
    torch.embedding_renorm_(weight.detach(), _checked_ids(x, len(weight)), max_norm, norm_type)
    return weight


class _SummedInOrder(torch.autograd.Function):
    """A lookup whose gradient takes no atomic additions, as PyTorch's may on a GPU."""

    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, ids: torch.Tensor, by_frequency: bool) -> Any:
        ctx.save_for_backward(ids)
        ctx.rows, ctx.by_frequency = len(table), by_frequency
        return torch.embedding(table, ids)

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        (ids,), no_padding = ctx.saved_tensors, -1
        with deterministic_kernels():
            gradient = torch.ops.aten.embedding_dense_backward(
                seed, ids, ctx.rows, no_padding, ctx.by_frequency
            )
        return gradient, None, None


def _checked_ids(ids: torch.Tensor, rows: int) -> torch.Tensor:
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError("embedding ids must be int32 or int64")
    message = f"embedding id {{}} is out of range for a table of {rows} rows"
    return within(ids, range(rows), ValueError, message)
