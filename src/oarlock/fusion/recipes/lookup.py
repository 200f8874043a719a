"""Embeddings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.fusion.recipes.registry import Gradients, recipe, require, require_floats
from oarlock.fusion.terms import FLOATS, read, read_rows
from oarlock.fusion.trace import Trace


@recipe("embedding")
def _embedding(
    t: Trace,
    ids: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: int | None,
    sparse: bool,
    scale_grad_by_freq: bool,
    out_dtype: Any,
) -> torch.Tensor:
    require(weight.ndim == 2 and weight.dtype in FLOATS)
    rows = read_rows(weight, t.checked_ids(ids, len(weight)))
    if padding_idx is not None:
        rows = rows.unless(read(ids[..., None]).eq(padding_idx), 0)
    return t.evaluate(rows, weight.dtype if out_dtype is None else out_dtype.torch_type)


def dense_gradient(
    sums_by_id: Callable[[Trace, torch.Tensor, torch.Tensor, torch.Tensor], None],
    t: Trace,
    seed: torch.Tensor,
    ids: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: int | None,
    sparse: bool,
    scale_grad_by_freq: bool,
    out_dtype: Any,
) -> Gradients:
    """A back end's `sums_by_id(t, table, rows, ids)` fills the table, and skips an id of -1."""
    require(weight.ndim == 2 and not (sparse or scale_grad_by_freq))
    require_floats(weight, seed)
    ids, table = t.checked_ids(ids, len(weight)).view(-1), t.empty(weight.shape, weight.dtype)
    if padding_idx is not None:
        ids = t.evaluate(read(ids).unless(read(ids).eq(padding_idx), -1), torch.int64)
    sums_by_id(t, table, t.contiguous(seed).view(len(ids), weight.size(1)), ids)
    return {"weight": lambda: table}
