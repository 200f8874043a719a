"""The range and the precision of a half type."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from oarlock.core.dtypes import dtype_label

# The next batch's values will be larger than this one's.
HEADROOM = 2


@dataclass(frozen=True)
class Limits:
    """`least` is the smallest number above zero, which is subnormal."""

    name: str
    largest: float
    least_normal: float
    least: float
    # The largest relative error of rounding a normal number.
    roundoff: float

    @staticmethod
    def of(half: torch.dtype) -> Limits:
        info = torch.finfo(half)
        return Limits(dtype_label(half), info.max, info.tiny, info.tiny * info.eps, info.eps / 2)

    @property
    def faint(self) -> float:
        """Rounding costs a tensor about 1% of its norm if its elements are typically this small."""
        return 32 * self.least


def figure(size: float) -> str:
    """A magnitude for a sentence, such as `65,504` or `1.2e-08`."""
    return f"{size:,.0f}" if 100 <= size < 1e7 else f"{size:.3g}"
