"""Group and instance norm, with a row for each channel of each sample: one launch for all."""

from __future__ import annotations

import math

import torch

from oarlock.backends.triton.recipes.registry import RECIPES
from oarlock.fusion.recipes.group_norms import GroupNorm, declare
from oarlock.fusion.terms import Term, read


class _ByRows(GroupNorm):
    most_samples = math.inf

    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        x = read(self.x.mT)
        centred = x - x.row_mean()
        return self._stored(x.row_mean(), (centred * centred).row_mean())

    def sums(self, seeds: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grad, centred = read(seeds.mT), read(self.x.mT) - read(self.mean.mT)
        return self._stored(grad.row_sum(), (grad * centred).row_sum())

    def _stored(self, first: Term, second: Term) -> tuple[torch.Tensor, torch.Tensor]:
        arrays = self.per_channel(), self.per_channel()
        self.t.assign((arrays[0].mT, first), (arrays[1].mT, second))
        return arrays


declare(RECIPES, _ByRows)
