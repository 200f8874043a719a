"""An embedding's dense gradient."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.cpu.jobs import Tracing
from oarlock.backends.cpu.kernels.lookup import sum_by_id
from oarlock.backends.cpu.recipes.registry import gradients_of
from oarlock.fusion.recipes.registry import Gradients, require
from oarlock.fusion.terms import FLOATS, read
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
    require(weight.ndim == 2 and weight.dtype in FLOATS and not (sparse or scale_grad_by_freq))
    ids, rows = t.checked_ids(ids, len(weight)), t.contiguous(seed)
    if padding_idx is not None:
        rows = t.evaluate(read(rows).unless(read(ids[..., None]).eq(padding_idx), 0), seed.dtype)
    table = t.empty(weight.shape, weight.dtype)
    sum_by_id(rows, ids, table, Tracing(t))
    return {"weight": lambda: table}
