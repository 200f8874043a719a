"""`l2_norms` in Triton, without float64, which most GPUs do slowly and some not at all.

The squares are summed three times over: as they are, scaled down and scaled up. Whatever the
elements' size, one of the sums neither overflows nor underflows.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import torch

from oarlock.backends.triton.emitter import Emitter, built
from oarlock.backends.triton.tables import Row, Table, is_aligned
from oarlock.backends.triton.values import Floats

TILE = 8192
SUMS = 3
_SCALE, _SMALLEST_SURE_SUM = 2.0**88, 2.0**-64


def l2_norms(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    tables: defaultdict[tuple[torch.dtype, bool], Table] = defaultdict(lambda: Table(TILE))
    for position, tensor in enumerate(tensors):
        size, address = tensor.numel(), (tensor.data_ptr(),)
        tables[tensor.dtype, is_aligned(size, address)].add(size, position, address)
    norms = torch.empty(len(tensors), dtype=torch.float32, device=tensors[0].device)
    for variant, table in tables.items():
        arguments = table.arguments(norms.device, SUMS) | {"norms": norms}
        built(_sum_squares, *variant).launch(table.tasks, arguments)
        built(_finish_norms).launch(len(table), arguments)
    return norms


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
