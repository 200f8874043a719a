"""An embedding's dense gradient."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.triton import library
from oarlock.backends.triton.lookup import CHUNK, sum_by_id
from oarlock.backends.triton.recipes.registry import gradients_of
from oarlock.fusion.recipes.registry import Gradients, require
from oarlock.fusion.terms import FLOATS, read, term
from oarlock.fusion.trace import Trace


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
    require(weight.ndim == 2 and not (sparse or scale_grad_by_freq))
    require(weight.dtype in FLOATS and seed.dtype in FLOATS)
    ids, width = t.checked_ids(ids, len(weight)).view(-1), weight.size(1)
    if padding_idx is not None:
        ids = t.evaluate(read(ids).unless(read(ids).eq(padding_idx), -1), torch.int64)
    rows = t.contiguous(seed).view(len(ids), width)
    ordered, order = (t.empty(ids.shape, torch.int64) for _ in range(2))
    library.call(t, sort_into, ordered, order, ids, fills=[ordered, order])
    table, heads = (
        t.empty(weight.shape, weight.dtype),
        t.empty([-(-len(ids) // CHUNK), width], torch.float32),
    )
    t.assign((table, term(0)))
    library.call(t, sum_by_id, table, rows, ordered, order, heads, fills=[heads], changes=[table])
    return {"weight": lambda: table}


def sort_into(ordered: torch.Tensor, order: torch.Tensor, ids: torch.Tensor) -> None:
    torch.sort(ids, stable=True, out=(ordered, order))
