"""The small ops between the two passes of an optimizer's step."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.fusion.recipes.registry import recipe, require
from oarlock.fusion.terms import read, term
from oarlock.fusion.trace import Trace

_F32 = torch.float32


@recipe("any_non_finite")
def _any_non_finite(t: Trace, vectors: Sequence[torch.Tensor]) -> torch.Tensor:
    zeros = (read(t.per_row((read(each) - read(each)).row_sum())[None]) for each in vectors)
    return t.evaluate(~sum(zeros, term(0)).eq(0), torch.bool)


@recipe("clip_factors")
def _clip_factors(
    t: Trace,
    lengths: torch.Tensor,
    limit: float,
    is_clipped: Sequence[bool],
    together: bool,
    passes_nan: bool,
) -> torch.Tensor:
    chosen = read(t.constant(is_clipped, torch.bool))
    norm = read(lengths).where(chosen, 0)
    if together:
        # In units of the largest norm, the squares stay in range.
        unit = norm.row_max().clamp(torch.finfo(_F32).tiny, torch.finfo(_F32).max)
        factor = limit / unit / ((norm / unit) * (norm / unit)).row_sum().sqrt()
    else:
        factor = limit / norm
    is_applied = factor < 1 if passes_nan else ~(factor >= 1)
    require(limit > 0)
    return t.evaluate(factor.where(is_applied & chosen, 1))
