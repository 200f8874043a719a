"""Batch norm. The variance is a sum about the mean, so nothing cancels."""

from __future__ import annotations

import math
from typing import Any

import torch

from oarlock.fusion.recipes.registry import (
    Gradients,
    gradients_of,
    recipe,
    require,
    require_floats,
)
from oarlock.fusion.terms import Term, read, term
from oarlock.fusion.trace import Trace
from oarlock.ops.layouts import is_channels_last


def _affine(x: Term, weight: torch.Tensor | None, bias: torch.Tensor | None) -> Term:
    scaled = x if weight is None else x * read(weight)
    return scaled if bias is None else scaled + read(bias)


class _BatchNorm:
    """Takes the op's arguments. It works with the channels last, in memory too."""

    def __init__(
        self,
        t: Trace,
        x: torch.Tensor,
        running_mean: torch.Tensor,
        running_var: torch.Tensor,
        weight: Any,
        bias: Any,
        training: bool,
        momentum: float,
        epsilon: float,
        data_format: str,
        use_global_stats: bool | None,
    ) -> None:
        require(x.ndim > 1 and 0 <= momentum <= 1)
        self.t, self.axis = t, -1 if is_channels_last(data_format) else 1
        self.weight, self.bias, self.momentum = weight, bias, momentum
        self.x, self.running = self.rows_of(x), (running_mean, running_var)
        vectors = [each for each in (weight, bias, *self.running) if each is not None]
        require_floats(x, *vectors)
        require(0 <= epsilon < math.inf and all(v.shape == self.x.shape[-1:] for v in vectors))
        self.count = x.numel() // self.x.size(-1)
        self.uses_batch = training if use_global_stats is None else not use_global_stats
        require(self.count > 1)
        self.mean, self.variance = self.running
        if self.uses_batch:
            self.mean, self.variance = t.remembered("moments", self.x, self._moments)
        self.factor = read(t.evaluate(1 / (read(self.variance) + epsilon).sqrt()))
        self.unit = (read(self.x) - read(self.mean)) * self.factor

    def rows_of(self, x: torch.Tensor) -> torch.Tensor:
        return self.t.contiguous(x.movedim(self.axis, -1))

    def result(self, value: Term) -> torch.Tensor:
        return self.t.evaluate(value, self.x.dtype).movedim(-1, self.axis)

    def channel_means(self, value: Term) -> torch.Tensor:
        return self.t.evaluate(value.column_sums() / self.count)

    def _moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        mean = self.channel_means(read(self.x))
        centred = read(self.x) - read(mean)
        return mean, self.channel_means(centred * centred)

    def update_running(self) -> None:
        pairs = zip(self.running, (self.mean, self.variance), strict=True)
        updated = {
            old: (read(old) * self.momentum + read(new) * (1 - self.momentum)).to(old.dtype)
            for old, new in pairs
        }
        is_finite = sum((each - each for each in updated.values()), term(0)).row_sum().eq(0)
        self.t.assign(*((old, new.where(is_finite, read(old))) for old, new in updated.items()))


@recipe("batch_norm_")
def _batch_norm(t: Trace, *arguments: Any) -> torch.Tensor:
    norm = _BatchNorm(t, *arguments)
    if norm.uses_batch:
        norm.update_running()
    return norm.result(_affine(norm.unit, norm.weight, norm.bias))


@gradients_of("batch_norm_")
def _batch_norm_gradients(t: Trace, seed: torch.Tensor, *arguments: Any) -> Gradients:
    norm = _BatchNorm(t, *arguments)
    grad = read(norm.rows_of(seed))
    sums = grad.column_sums(), (grad * norm.unit).column_sums()

    def of_x() -> torch.Tensor:
        free = grad
        if norm.uses_batch:
            mean, along = (read(t.evaluate(each / norm.count)) for each in sums)
            free = grad - mean - norm.unit * along
        return norm.result(free * read(t.evaluate(_affine(norm.factor, norm.weight, None))))

    return {
        "x": of_x,
        "weight": lambda: t.evaluate(sums[1], norm.weight.dtype),
        "bias": lambda: t.evaluate(sums[0], norm.bias.dtype),
    }
