"""Embeddings."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.fusion.recipes.registry import recipe, require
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
