"""Viterbi's algorithm."""

from __future__ import annotations

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type


@internal_op(sizes=lambda potentials: [potentials.shape[:1], potentials.shape[:2]])
def viterbi_decode(
    potentials: torch.Tensor, transitions: torch.Tensor, lengths: torch.Tensor, has_ends: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The best score of each sequence, and its tags, which are zero beyond its length."""
    batch, time, count = potentials.shape
    if transitions.shape != (count, count) or lengths.shape != (batch,):
        raise ValueError(f"the transitions must be {[count, count]}, and the lengths {[batch]}")
    tags = torch.zeros(batch, time, dtype=torch.int64, device=potentials.device)
    if potentials.is_meta:
        return potentials.new_empty(batch), tags
    if ((lengths < 0) | (lengths > time)).any():
        raise ValueError(f"lengths must be from 0 to {time}, got {lengths.tolist()}")

    wide = wide_type(potentials.dtype)
    steps, moves = potentials.detach().to(wide).unbind(1), transitions.detach().to(wide)
    best, sources = steps[0] + (moves[-1] if has_ends else 0), []
    for at in range(1, time):
        reached, source = (best[:, :, None] + moves).max(1)
        best = torch.where((at < lengths)[:, None], reached + steps[at], best)
        sources.append(source)
    scores, tag = (best + (moves[-2] if has_ends else 0)).max(1)
    for at in reversed(range(time)):
        tags[:, at] = tag * (at < lengths)
        if at:
            tag = torch.where(at < lengths, sources[at - 1].gather(1, tag[:, None])[:, 0], tag)
    return scores.to(potentials.dtype), tags
