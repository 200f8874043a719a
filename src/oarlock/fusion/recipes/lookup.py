"""Embeddings."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.cpu.kernels.lookup import sum_by_id
from oarlock.core.dtypes import torch_dtype
from oarlock.fusion.recipes.registry import (
    EXACT_IN_FLOAT32,
    FLOATS,
    Gradients,
    gradients_of,
    recipe,
    require,
)
from oarlock.fusion.terms import read, read_rows, term
from oarlock.fusion.trace import Trace


def _check(t: Trace, ids: torch.Tensor, weight: torch.Tensor, padding_idx: int | None) -> None:
    require(weight.ndim == 2 and weight.dtype in FLOATS)
    require(padding_idx is None or len(weight) < EXACT_IN_FLOAT32)
    t.check_range(ids, len(weight))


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
    _check(t, ids, weight, padding_idx)
    rows = read_rows(weight, ids)
    if padding_idx is not None:
        rows = rows.unless(read(ids[..., None]).eq(padding_idx), 0)
    return t.evaluate(rows, weight.dtype if out_dtype is None else torch_dtype(out_dtype))


@gradients_of("embedding")
def _gradient(
    t: Trace,
    seed: torch.Tensor,
    ids: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: int | None,
    sparse: bool,
    scale_grad_by_freq: bool,
    out_dtype: Any,
) -> Gradients:
    require(not (sparse or scale_grad_by_freq))
    _check(t, ids, weight, padding_idx)

    def gradient() -> torch.Tensor:
        rows, table = t.contiguous(seed), t.empty(weight.shape, weight.dtype)
        if padding_idx is not None:
            is_padding = read(ids[..., None]).eq(padding_idx)
            rows = t.evaluate(term(0).where(is_padding, read(rows)), seed.dtype)
        sum_by_id(rows, ids, table, t)
        return table

    return {"weight": gradient}
