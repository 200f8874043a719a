"""Finds the scales of a float8 matrix in sweeps, which merge into whatever makes the matrix."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import torch

from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace
from oarlock.kernels import float8
from oarlock.kernels.float8 import Scaling, Tile

# Terms reduce only along rows, so a sweep takes the maximum of this many rows as of so many arrays.
_ROWS_AT_ONCE = 16


def scales_of(t: Trace, x: torch.Tensor, scaling: Scaling) -> torch.Tensor:
    if is_by_columns(x):
        return scales_of(t, x.mT, scaling.transposed).mT

    def found() -> torch.Tensor:
        scales = t.empty(scaling.scales_shape(*x.shape), torch.float32)
        for own, tiles in _pieces(scaling.tile, scales, x):
            peaks = _peaks(t, tiles)
            t.assign((own, float8.scale_for(peaks, scaling.dtype, Term.binade)))
        return scales

    return t.remembered(("scales", scaling), x, found)


def by_tiles(
    t: Trace,
    target: torch.Tensor,
    x: torch.Tensor,
    scales: torch.Tensor,
    tile: Tile,
    formula: Callable[[Term, Term], Term],
    merges: bool = True,
) -> torch.Tensor:
    """Fills `target` with `formula` of each element of `x` and its scale, and returns it."""
    if is_by_columns(x):
        return by_tiles(t, target.mT, x.mT, scales.mT, tile and tile[::-1], formula, merges).mT
    for own, source, result in _pieces(tile, scales, x, target):
        t.assign((result, formula(read(source), read(own))), merges=merges)
    return target


def is_by_columns(x: torch.Tensor) -> bool:
    return x.stride(0) == 1 != x.stride(1)


def _pieces(tile: Tile, scales: torch.Tensor, *xs: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    """Views of [tiles down, rows, tiles across, columns]: of whole tiles, and of ragged edges."""
    shape = xs[0].shape
    for spans in itertools.product(*map(_spans, shape, tile or shape)):
        own, parts = scales, list(xs)
        for axis, (first, count, start, side) in reversed(list(enumerate(spans))):
            own = own.narrow(axis, first, count).unsqueeze(axis + 1)
            parts = [x.narrow(axis, start, count * side).unflatten(axis, (-1, side)) for x in parts]
        yield [own, *parts]


def _spans(size: int, side: int) -> list[tuple[int, int, int, int]]:
    """Runs of like tiles: the first tile, how many, the first element, and the tiles' side."""
    whole, rest = divmod(size, side)
    runs = [(0, whole, 0, side), (whole, 1, whole * side, rest)]
    return [each for each in runs if each[1] and each[3]]


def _peaks(t: Trace, tiles: torch.Tensor) -> Term:
    """The largest magnitude in each tile. NaN counts as inf, as a maximum may pass over it."""
    down, rows, across, columns = tiles.shape
    magnitude: Callable[[torch.Tensor], Term] = _magnitude
    if columns > 1:
        by_rows = _magnitude(tiles).row_max()
        if rows == 1:
            return by_rows
        tiles, magnitude = t.per_row(by_rows)[..., None], read
        if across == 1:
            return read(tiles.view(down, 1, 1, rows)).row_max()
    while True:
        left = -(-rows // _ROWS_AT_ONCE)
        # The last slice may overlap the one before, which changes no maximum.
        slices = (tiles.narrow(1, min(at, rows - left), left) for at in range(0, rows, left))
        peaks = functools.reduce(lambda a, b: a.unless(a < b, b), map(magnitude, slices))
        if left == 1:
            return peaks
        tiles, rows, magnitude = t.evaluate(peaks), left, read


def _magnitude(x: torch.Tensor) -> Term:
    size = read(x).abs()
    return size.where(size < math.inf, math.inf)
