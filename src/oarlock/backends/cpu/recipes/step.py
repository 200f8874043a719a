"""The optimizer's step, for dense gradients. Its two passes are eager mode's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.cpu.kernels import norms, update
from oarlock.fusion.recipes.registry import FLOATS, recipe, require
from oarlock.fusion.terms import read, term
from oarlock.fusion.trace import Trace
from oarlock.kernels.update import is_well_formed
from oarlock.ops.step import step_and_targets

_F32 = torch.float32


@recipe("l2_norms")
def _l2_norms(t: Trace, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    require(all(each.dtype in FLOATS for each in tensors))
    return norms.l2_norms([*map(t.contiguous, tensors)], t)


@recipe("any_non_finite")
def _any_non_finite(t: Trace, vectors: Sequence[torch.Tensor]) -> torch.Tensor:
    zeros = (read(t.per_row((read(each) - read(each)).row_sum())[None]) for each in vectors)
    return t.evaluate(1 - sum(zeros, term(0)).eq(0), torch.bool)


@recipe("clip_factors")
def _clip_factors(
    t: Trace,
    lengths: torch.Tensor,
    limit: float,
    is_clipped: Sequence[bool],
    together: bool,
    passes_nan: bool,
) -> torch.Tensor:
    chosen = read(torch.tensor(is_clipped, device="cpu"))
    norm = read(lengths).where(chosen, 0)
    if together:
        # In units of the largest norm, the squares stay in range.
        unit = norm.row_max().clamp(torch.finfo(_F32).tiny, torch.finfo(_F32).max)
        factor = limit / unit / ((norm / unit) * (norm / unit)).row_sum().sqrt()
    else:
        factor = limit / norm
    is_applied = factor < 1 if passes_nan else 1 - (factor >= 1)
    require(limit > 0)
    return t.evaluate(factor.where(is_applied * chosen, 1))


@recipe("optimizer_step_")
def _optimizer_step(t: Trace, *arguments: Any) -> None:
    step, targets = step_and_targets(*arguments)
    require(not step.lazy and all(isinstance(each, int | float) for each in step.hyper))
    for each in targets:
        require(all(x.dtype in FLOATS and x.is_contiguous() for x in (each.weight, each.grad)))
        require(is_well_formed(step, each))
    update.update(step, targets, t)
