"""Pools, resizings and paddings of images [n, height, width, channels], and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from oarlock.backends.cpu.images import Address, OverLines, described
from oarlock.backends.cpu.kernels import resampling
from oarlock.backends.cpu.tiling import known_rest
from oarlock.fusion.memory import Declined
from oarlock.fusion.trace import Trace

_MOST_EXACT = 1 << 24  # A maximum's place is kept in float32.


class Taps(NamedTuple):
    """A sparse matrix of [`new`, `old`] cells, which resamples one axis."""

    new: int
    old: int
    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray

    @classmethod
    def of_windows(cls, old: int, starts: np.ndarray, ends: np.ndarray, divisors: Any) -> Taps:
        """What lies outside the axis is left out."""
        starts, ends = starts.clip(0, old), ends.clip(0, old)
        counts = ends - starts
        targets = np.arange(len(starts)).repeat(counts)
        sources = np.arange(len(targets)) + (ends - counts.cumsum())[targets]
        return cls(len(starts), old, targets, sources, 1 / np.asarray(divisors)[targets])

    @classmethod
    def of_positions(cls, old: int, positions: np.ndarray) -> Taps:
        """Each cell is read between two old ones. A negative position gives zero."""
        below = np.floor(positions)
        sources = np.stack([below, np.minimum(below + 1, old - 1)], -1).astype(np.int64)
        weights = np.stack([below + 1 - positions, positions - below], -1)
        used = (weights > 0) & (positions >= 0)[:, None]
        return cls(len(positions), old, used.nonzero()[0], sources[used], weights[used])

    def turned(self) -> Taps:
        order = np.argsort(self.sources, kind="stable")
        entries = (each[order] for each in (self.sources, self.targets, self.weights))
        return Taps(self.old, self.new, *entries)

    def words(self, t: Trace) -> list[Address]:
        """Those of `resampling.Lists`."""
        starts = np.searchsorted(self.targets, np.arange(self.new + 1))
        lists = (starts, torch.int64), (self.sources, torch.int64), (self.weights, torch.float32)
        return [Address.of(t, t.constant(*each)) for each in lists]


def weighted_sums(t: Trace, x: torch.Tensor, axes: Sequence[Taps]) -> torch.Tensor:
    return _traced(t, x, axes, resampling.resample, False)


def maxima(t: Trace, x: torch.Tensor, axes: Sequence[Taps]) -> torch.Tensor:
    return _traced(t, x, axes, resampling.resample, True)


def maxima_gradient(
    t: Trace, seed: torch.Tensor, x: torch.Tensor, axes: Sequence[Taps]
) -> torch.Tensor:
    if x.size(1) * x.size(2) > _MOST_EXACT:
        raise Declined
    places = _traced(t, x, axes, resampling.locate_maxima)
    turned = [each.turned() for each in axes]
    return _traced(t, seed, turned, resampling.return_to_maxima, more=described(t, places))


def _traced(
    t: Trace,
    x: torch.Tensor,
    axes: Sequence[Taps],
    body: Callable[..., None],
    *variant: Hashable,
    more: Sequence[Address | int] = (),
) -> torch.Tensor:
    down, across = axes
    words = [*described(t, x), *down.words(t), *across.words(t), *more]
    kernel = body, x.dtype, known_rest(x.size(-1)), *variant
    taps = max(len(down.targets) * len(across.targets) // (down.new * across.new), 1)
    return OverLines(kernel, (len(x), down.new, across.new, x.size(-1)), words, taps).traced(t)
