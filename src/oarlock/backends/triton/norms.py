"""`l2_norms` in Triton, without float64, which most GPUs do slowly and some not at all.

The squares are summed three times over: as they are, scaled down and scaled up. Whatever the
elements' size, one of the sums neither overflows nor underflows.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence

import torch

from oarlock.backends.triton.emitter import Emitter, built
from oarlock.backends.triton.tables import Row, Table, is_aligned
from oarlock.backends.triton.values import Floats
from oarlock.kernels import triton
from oarlock.kernels.norms import plain_l2_norms

TILE = 8192
SUMS = 3
_SCALE, _SMALLEST_SURE_SUM = 2.0**88, 2.0**-64


def l2_norms(tensors: Sequence[torch.Tensor], out: torch.Tensor | None = None) -> torch.Tensor:
    groups: defaultdict[tuple[torch.dtype, bool], dict[int, torch.Tensor]] = defaultdict(dict)
    for position, x in enumerate(tensors):
        groups[x.dtype, is_aligned(x.numel(), [x.data_ptr()])][position] = x
    norms = tensors[0].new_empty(len(tensors), dtype=torch.float32) if out is None else out
    for variant, group in groups.items():
        trial = functools.partial(_try, variant, norms.device)
        if triton.is_sound((__name__, variant), "l2_norms", norms.device, trial):
            _launch(variant, group, norms)
        else:
            for position, x in group.items():
                norms[position] = plain_l2_norms([x])[0]
    return norms


def _launch(
    variant: tuple[torch.dtype, bool], group: dict[int, torch.Tensor], norms: torch.Tensor
) -> None:
    table = Table(TILE)
    for position, x in group.items():
        table.add(x.numel(), position, [x.data_ptr()])
    arguments = table.arguments(norms.device, SUMS) | {"norms": norms}
    built(_sum_squares, *variant).launch(table.tasks, arguments)
    built(_finish_norms).launch(len(table), arguments)


def _try(variant: tuple[torch.dtype, bool], device: torch.device) -> None:
    """On numbers of its own, since a first step's gradients have often overflowed."""
    sample = torch.arange(2 * TILE + 16, device=device).float().sin().to(variant[0])
    samples, found = [sample, sample[:48]], sample.new_empty(2, dtype=torch.float32)
    _launch(variant, dict(enumerate(samples)), found)
    expected = plain_l2_norms(samples)
    triton.compare(lambda: triton.count_apart(found, expected, expected * 1e-5))


def sums_of_squares(x: Floats) -> list[Floats]:
    """The three sums: as they are, scaled down and scaled up."""
    return [(each * each).sum() for each in (x, x * (1 / _SCALE), x * _SCALE)]


def norm_from(sums: Sequence[Floats]) -> Floats:
    """The norm, from whichever of the `sums_of_squares` is in range."""
    plain, reduced, enlarged = sums
    large = (reduced.sqrt() * _SCALE).clamp(max=torch.finfo(torch.float32).max)
    large = large.where(reduced < math.inf, reduced)
    small = enlarged.sqrt() * (1 / _SCALE)
    return small.where(plain < _SMALLEST_SURE_SUM, plain.sqrt().where(plain < math.inf, large))


def _sum_squares(k: Emitter, dtype: torch.dtype, is_aligned: bool) -> None:
    row = Row(k, 1, TILE, by_task=True)
    span = k.span(*row.extent(is_aligned), [TILE])
    row.report(sums_of_squares(k.array_at(row.words[0], dtype, is_aligned)[span]))


def _finish_norms(k: Emitter) -> None:
    row = Row(k, 1, TILE, by_task=False)
    k.argument("norms", torch.float32)[row.position] = norm_from(row.gathered(SUMS, as_peaks=False))
