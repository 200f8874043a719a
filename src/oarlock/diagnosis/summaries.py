"""What is remembered of a tensor: a few exact figures and a sample, whatever its size."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import torch

from oarlock.core.torch_private import sparse_values

_SAMPLE_SIZE = 2048
# Squares of numbers between this and its inverse can be summed in float32.
_SAFE_TO_SQUARE = 1e-12


@dataclass(frozen=True)
class Summary:
    """Magnitudes are those of the finite elements. `least` and `typical` leave out the zeros."""

    shape: tuple[int, ...]
    sample: npt.NDArray[np.float64]
    non_finite: int
    zeros: int
    peak: float
    least: float = math.inf
    typical: float = 0.0

    def error_from(self, expected: Summary | None) -> float:
        """The relative error, by norm. It is infinite if more elements are not finite."""
        if expected is None or expected.shape != self.shape:
            return 0.0
        if self.non_finite > expected.non_finite:
            return math.inf
        known = np.isfinite(expected.sample) & np.isfinite(self.sample)
        distance = np.linalg.norm(self.sample[known] - expected.sample[known])
        size = np.linalg.norm(expected.sample[known]) or expected.peak or distance
        return float(distance / size) if distance else 0.0

    def is_like(self, other: Summary) -> bool:
        return self.shape == other.shape and np.array_equal(self.sample, other.sample, True)

    def plus(self, other: Summary) -> Summary:
        """An estimate for the sum of two shares of a gradient. The sample is exact."""
        with np.errstate(invalid="ignore"):
            sample = self.sample + other.sample
        return Summary(
            self.shape,
            sample,
            max(self.non_finite, other.non_finite),
            min(self.zeros, other.zeros),
            self.peak + other.peak,
            min(self.least, other.least),
            max(self.typical, other.typical),
        )

    def divided_by(self, scale: float) -> Summary:
        figures = (each / scale for each in (self.peak, self.least, self.typical))
        return Summary(self.shape, self.sample / scale, self.non_finite, self.zeros, *figures)


def summary_of(tensor: torch.Tensor, is_thorough: bool) -> Summary:
    """`least` and `typical` take more passes, and so are found only if `is_thorough`."""
    shape, data = tuple(tensor.shape), tensor.detach()
    data = sparse_values(data.coalesce()) if data.is_sparse else data
    if not data.numel():
        return Summary(shape, np.zeros(_SAMPLE_SIZE if tensor.is_sparse else 0), 0, 0, 0.0)
    sample = data.take(_sampled(data.numel(), data.device)).cpu().double().numpy()
    if tensor.is_sparse:  # Which rows are stored differs from one share to the next.
        sample = np.resize(sample, _SAMPLE_SIZE)
    non_finite, zeros, peak = 0, data.numel() - int(data.count_nonzero()), _peak(data)
    if not math.isfinite(peak):
        non_finite = data.numel() - int(data.isfinite().count_nonzero())
        data = data.nan_to_num(0.0, 0.0, 0.0)
        peak = _peak(data)
    if not (is_thorough and peak):
        return Summary(shape, sample, non_finite, zeros, peak)
    sizes = data.abs()
    typical = norm_of(sizes, peak) / math.sqrt(data.numel() - zeros - non_finite)
    least = float((torch.threshold_(sizes, 0.0, peak) if zeros or non_finite else sizes).min())
    return Summary(shape, sample, non_finite, zeros, peak, least, typical)


def _peak(data: torch.Tensor) -> float:
    lowest, highest = map(float, data.aminmax())
    return max(-lowest, highest)


def norm_of(data: torch.Tensor, size: float | None = None) -> float:
    """The L2 norm, of any magnitude. `size` is a rough figure for it, if one is known."""
    data = sparse_values(data.coalesce()) if data.is_sparse else data
    data = data if data.dtype is torch.float64 else data.float()
    if size is None or _SAFE_TO_SQUARE < size < 1 / _SAFE_TO_SQUARE:
        norm = float(torch.linalg.vector_norm(data))
        if size is not None or _SAFE_TO_SQUARE < norm < 1 / _SAFE_TO_SQUARE:
            return norm
    return float(torch.linalg.vector_norm(data.cpu().double()))


@functools.lru_cache(maxsize=256)
def _sampled(count: int, device: torch.device) -> torch.Tensor:
    """The same positions in every run. They are scattered, as a stride could follow one column."""
    if count <= _SAMPLE_SIZE:
        return torch.arange(count, device=device)
    positions = np.sort(np.random.default_rng(count).integers(count, size=_SAMPLE_SIZE))
    return torch.from_numpy(positions).to(device)
