"""An embedding's dense gradient."""

from __future__ import annotations

import functools

import torch

from oarlock.backends.cpu.jobs import Tracing
from oarlock.backends.cpu.kernels.lookup import sum_by_id
from oarlock.backends.cpu.recipes.registry import gradients_of
from oarlock.fusion.recipes.lookup import dense_gradient
from oarlock.fusion.trace import Trace


def _sums_by_id(t: Trace, table: torch.Tensor, rows: torch.Tensor, ids: torch.Tensor) -> None:
    sum_by_id(rows, ids, table, Tracing(t))


gradients_of("embedding")(functools.partial(dense_gradient, _sums_by_id))
