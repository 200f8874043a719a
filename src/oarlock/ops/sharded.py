"""The optimizer's second pass, when each process updates only some rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.processes import Group, group_with
from oarlock.kernels import exchange
from oarlock.kernels.rules import RULES
from oarlock.kernels.step import Step, Target
from oarlock.kernels.update import update

_BUCKET_BYTES = 2**25


def rows_of(x: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    """A 0-D tensor counts as one row."""
    return x.detach() if x.ndim == 0 and start < stop else torch.atleast_1d(x.detach())[start:stop]


@internal_op(
    writes=("weights", "grads", "masters", "slots", "counters", "scales", "seeds"), untracked=True
)
def sharded_step_(
    rule: str,
    weights: Sequence[torch.Tensor],
    grads: Sequence[torch.Tensor],
    masters: Sequence[torch.Tensor | None],
    slots: Sequence[Sequence[torch.Tensor]],
    counters: Sequence[Sequence[torch.Tensor]],
    settings: Sequence[Sequence[float]],
    formats: Sequence[Sequence[str]],
    scales: Sequence[Sequence[torch.Tensor]],
    seeds: Sequence[torch.Tensor | None],
    hyper: Sequence[float | torch.Tensor],
    rate: torch.Tensor,
    kept_factors: torch.Tensor | None,
    passing_factors: torch.Tensor | None,
    skip: torch.Tensor | None,
    lazy: bool,
    cuts: Sequence[Sequence[int]],
    group: int,
    is_scattered: bool = False,
) -> None:
    """`optimizer_step_` on this rank's rows, after which the ranks swap what they updated.

    The rank at `r` owns the rows from `cuts[i][r]` to `cuts[i][r + 1]` of weight `i`. The lists of
    state have an item only for each weight of which this rank owns some. If it `is_scattered`, the
    weights and gradients are only those rows, and nothing is swapped.
    """
    if rate.is_meta:
        return
    ranks, targets = group_with(group), []
    states = zip(masters, slots, counters, formats, scales, seeds, strict=True)
    # With the seed moved on by the elements before them, rows get the noise that they would have.
    moved_seeds = []
    for at, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
        start, stop = cuts[at][ranks.rank : ranks.rank + 2]
        offset = start * math.prod(weight.shape[1:])
        start, stop = (0, stop - start) if is_scattered else (start, stop)
        before, own, after, rows = _parted(grad, start, stop)
        if kept_factors is not None:
            factor = kept_factors[at] if skip is None else kept_factors[at].masked_fill(skip[0], 1)
            for others in (each for each in (before, after) if each.numel()):
                others.copy_(
                    others.to(torch.promote_types(others.dtype, factor.dtype)).mul_(factor)
                )
        if start < stop:
            master, moments, counts, format_, block_scales, seed = next(states)
            state = (master, moments, counts, settings[at], format_, block_scales, seed)
            targets.append(Target(at, rows_of(weight, start, stop), own, *state, rows))
            moved_seeds += [(seed, offset)] if seed is not None and offset else []
    for seed, offset in moved_seeds:
        seed.add_(offset)
    update(Step(RULES[rule], hyper, rate, kept_factors, passing_factors, skip, lazy), targets)
    for seed, offset in moved_seeds:
        seed.sub_(offset)
    if not is_scattered:
        swap_rows(weights, cuts, ranks)


def _parted(
    grad: torch.Tensor, start: int, stop: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None]:
    """A gradient's rows before, in and after a span, and which of the span's a sparse one has."""
    rows = None
    if grad.is_sparse:
        held, grad, first_row = grad.indices()[0], grad.values(), start
        start, stop = torch.searchsorted(held, held.new_tensor([start, stop])).tolist()
        rows = held[start:stop] - first_row
    end = len(torch.atleast_1d(grad))
    return rows_of(grad, 0, start), rows_of(grad, start, stop), rows_of(grad, stop, end), rows


def swap_rows(weights: Sequence[torch.Tensor], cuts: Sequence[Sequence[int]], group: Group) -> None:
    """Gives every rank the rows that each of the others owns."""
    for source in range(group.nranks if group.nranks > 1 else 0):
        owned = [
            rows_of(x, *cut[source : source + 2]) for x, cut in zip(weights, cuts, strict=True)
        ]
        for bucket in exchange.in_buckets(owned, _BUCKET_BYTES, _BUCKET_BYTES):
            exchange.broadcast_together(
                [owned[at] for at in bucket if owned[at].numel()], source, group
            )
