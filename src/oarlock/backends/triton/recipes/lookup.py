"""An embedding's dense gradient."""

from __future__ import annotations

import functools

import torch

from oarlock.backends.triton import library
from oarlock.backends.triton.lookup import CHUNK, sum_by_id
from oarlock.backends.triton.recipes.registry import gradients_of
from oarlock.fusion.recipes.lookup import dense_gradient
from oarlock.fusion.terms import term
from oarlock.fusion.trace import Trace


def _sums_by_id(t: Trace, table: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor) -> None:
    ordered, order = (t.empty(ids.shape, torch.int64) for _ in range(2))
    library.call(t, sort_into, ordered, order, ids, fills=[ordered, order])
    heads = t.empty([-(-len(ids) // CHUNK), table.size(1)], torch.float32)
    t.assign((table, term(0)))
    library.call(t, sum_by_id, table, rows, ordered, order, heads, fills=[heads], changes=[table])


def sort_into(ordered: torch.Tensor, order: torch.Tensor, ids: torch.Tensor) -> None:
    torch.sort(ids, stable=True, out=(ordered, order))


gradients_of("embedding")(functools.partial(dense_gradient, _sums_by_id))
