"""Where a convolution's windows lie along one axis of an image."""

from __future__ import annotations

import math
from typing import NamedTuple


class Axis(NamedTuple):
    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def windows(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @property
    def is_tiled(self) -> bool:
        """Whether each cell lies in exactly one window."""
        is_dense = self.reach == self.window == self.stride
        return is_dense and not self.before and self.size == self.windows * self.window

    def phases(self) -> list[Phase]:
        return [self._phase(each) for each in range(min(self.stride, self.size))]

    def _phase(self, remainder: int) -> Phase:
        common, position = math.gcd(self.stride, self.dilation), remainder + self.before
        taps = [n for n in range(self.window) if (position - n * self.dilation) % self.stride == 0]
        return Phase(
            cells=slice(remainder, None, self.stride),
            cell_count=len(range(remainder, self.size, self.stride)),
            taps=slice(min(taps, default=0), None, self.stride // common),
            dense=Axis(self.windows, len(taps), 1, self.dilation // common, 0, 0),
            first=(position - max(taps, default=0) * self.dilation) // self.stride,
        )


class Phase(NamedTuple):
    """The cells of an axis whose index leaves one remainder by the stride.

    The same taps reach them all, so their gradient is a convolution along `dense`. Its first window
    starts at the seed's cell `first`, which may lie before the edge.
    """

    cells: slice
    cell_count: int
    taps: slice
    dense: Axis
    first: int
