"""Dropout as a mask of bytes to multiply by, and a factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from oarlock.kernels.dropout import draw_kept, kept_share_factor


class Dropout(NamedTuple):
    """The share of elements to drop, and what the others are multiplied by."""

    rate: float
    factor: float

    @classmethod
    def of(cls, rate: float, training: bool, upscale: bool) -> Dropout:
        if not training:
            return cls(0.0, 1.0 if upscale else 1 - rate)
        return cls(rate, kept_share_factor(rate) if upscale else 1.0)

    def draw(self, shape: Sequence[int], device: torch.device) -> torch.Tensor | None:
        """Ones for the elements that are kept, or None if all are."""
        # PyTorch's CPU kernels are vectorised for bytes, and not for bool.
        return draw_kept(shape, self.rate, device).view(torch.uint8) if self.rate else None

    def apply(
        self, x: torch.Tensor, kept: torch.Tensor | None, onto: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`onto + dropout(x)`. That is `x` itself if there is nothing to do."""
        x = x if kept is None else x * kept
        if onto is not None:
            return torch.add(onto, x, alpha=self.factor)
        return x if self.factor == 1 else x * self.factor
