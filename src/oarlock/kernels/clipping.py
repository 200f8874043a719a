"""From gradients' norms to the factors that clip them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from oarlock.core.transfers import constant
from oarlock.kernels.norms import plain_l2_norms


def clip_factors(
    norms: torch.Tensor, limit: float, is_clipped: Sequence[bool], together: bool, passes_nan: bool
) -> torch.Tensor:
    """`min(1, limit / norm)` for each gradient that `is_clipped`, and 1 for the others.

    With `together`, the norm is that of all the clipped gradients as one vector. A NaN norm gives
    a NaN factor, or 1 with `passes_nan`.
    """
    if not norms.is_cpu:
        return plain_clip_factors(norms, limit, is_clipped, together, passes_nan)
    # On the host, Python's floats do this in less time than two PyTorch calls take.
    measured = [
        norm if clips else 0.0 for norm, clips in zip(norms.tolist(), is_clipped, strict=True)
    ]
    if together:
        # `hypot` lets an infinity hide a NaN.
        joint = math.nan if math.isnan(sum(measured)) else math.hypot(*measured)
        measured = [joint if clips else 0.0 for clips in is_clipped]
    factors = [
        limit / norm if norm > limit or not (norm <= limit or passes_nan) else 1.0
        for norm in measured
    ]
    return torch.from_numpy(np.array(factors, np.float64 if norms.itemsize == 8 else np.float32))


def norms_of_wholes(parts: torch.Tensor, is_cut: Sequence[bool], order: float) -> torch.Tensor:
    """One norm for each column of `parts`, whose rows are the ranks' norms.

    Replicas may round differently, so all take the largest.
    """
    peaks = parts.amax(0)
    if order not in (1, 2):
        return peaks
    limits = torch.finfo(parts.dtype)
    units = peaks.clamp(min=limits.tiny)
    joined = (torch.linalg.vector_norm(parts / units, order, 0) * units).clamp(max=limits.max)
    return joined.where(constant(tuple(is_cut), torch.bool, parts.device) & peaks.isfinite(), peaks)


def plain_clip_factors(
    norms: torch.Tensor, limit: float, is_clipped: Sequence[bool], together: bool, passes_nan: bool
) -> torch.Tensor:
    chosen = constant(tuple(is_clipped), torch.bool, norms.device)
    measured = norms.where(chosen, 0)
    if together:
        measured = plain_l2_norms([measured]).where(chosen, 0)
    leaves_alone = ~(measured > limit) if passes_nan else measured <= limit
    return (limit / measured).masked_fill_(leaves_alone, 1)
