"""Group and instance norm. They work with the channels last, in memory too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from oarlock.fusion.recipes.registry import RECIPES, Gradients, Recipes, require, require_floats
from oarlock.fusion.terms import Term, read, term
from oarlock.fusion.trace import Trace
from oarlock.ops.layouts import is_channels_last

_F32 = torch.float32


class GroupNorm:
    """Takes the op's arguments. Its statistics are [samples, 1, channels]."""

    most_samples: float = 64  # Each has sweeps of its own.

    def __init__(
        self,
        t: Trace,
        x: torch.Tensor,
        groups: int,
        epsilon: float,
        weight: Any,
        bias: Any,
        data_format: str,
    ) -> None:
        self.t, self.axis = t, -1 if is_channels_last(data_format) else 1
        require(x.ndim > 2 and len(x) <= self.most_samples and 0 <= epsilon < math.inf)
        require_floats(x, weight, bias)
        self.shape, self.weight, self.bias = x.movedim(self.axis, -1).shape, weight, bias
        self.x, self.groups = self.cells_of(x), groups
        require(groups > 0 and self.shape[-1] % groups == 0 and self.x.size(1) > 1)
        require(all(each is None or each.shape == self.shape[-1:] for each in (weight, bias)))
        name = "group statistics", groups, epsilon
        self.mean, self.factor = t.remembered(name, self.x, lambda: self._statistics(epsilon))
        self.gain = term(1) if weight is None else read(weight)
        self.centred = read(self.x) - read(self.mean)

    def cells_of(self, x: torch.Tensor) -> torch.Tensor:
        return self.t.contiguous(x.movedim(self.axis, -1)).flatten(1, -2)

    def result(self, value: Term) -> torch.Tensor:
        return self.t.evaluate(value, self.x.dtype).view(self.shape).movedim(-1, self.axis)

    def per_channel(self) -> torch.Tensor:
        return self.t.empty([len(self.x), 1, self.shape[-1]], _F32)

    def group_means(self, value: Term) -> torch.Tensor:
        """Each channel gets its group's."""
        source, result = self.t.evaluate(value), self.per_channel()
        rows = self.t.reshape(source, [len(source) * self.groups, -1])
        self.t.assign((result.view(rows.shape), read(rows).row_mean()))
        return result

    def moments(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and the variance of each sample's channels."""
        means, variances, cells = self.per_channel(), self.per_channel(), self.x.size(1)
        for sample, *targets in zip(self.x, means[:, 0], variances[:, 0], strict=True):
            x = read(sample).double()
            mean, square = (each.column_sums() / cells for each in (x, x * x))
            self.t.assign(*zip(targets, (mean, square - mean * mean), strict=True))
        return means, variances

    def sums(self, seeds: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Of the seeds, and of their products with the centred cells, in each sample's channels."""
        totals, products = self.per_channel(), self.per_channel()
        for at, grad in enumerate(map(read, seeds)):
            along = grad * (read(self.x[at]) - read(self.mean[at]))
            sums = grad.column_sums(), along.column_sums()
            self.t.assign(*zip((totals[at, 0], products[at, 0]), sums, strict=True))
        return totals, products

    def _statistics(self, epsilon: float) -> tuple[torch.Tensor, torch.Tensor]:
        means, variances = self.moments()
        centre = self.group_means(read(means))
        offset = read(means) - read(centre)
        variance = read(self.group_means(read(variances).clamp(0) + offset * offset))
        return centre, self.t.evaluate(1 / (variance + epsilon).sqrt())


def _output(norm: GroupNorm) -> torch.Tensor:
    t = norm.t
    scaled = norm.centred * read(t.evaluate(read(norm.factor) * norm.gain))
    return norm.result(scaled if norm.bias is None else scaled + read(norm.bias))


def _gradients(norm: GroupNorm, seed: torch.Tensor) -> Gradients:
    seeds, cells, factor = norm.cells_of(seed), norm.x.size(1), read(norm.factor)
    t, (totals, products) = norm.t, norm.sums(seeds)

    def of_x() -> torch.Tensor:
        mean, slope = (
            read(norm.group_means(read(x) * norm.gain / cells)) for x in (totals, products)
        )
        slope = read(t.evaluate(slope * factor * factor))
        return norm.result((read(seeds) * norm.gain - mean - norm.centred * slope) * factor)

    return {
        "x": of_x,
        "weight": lambda: t.evaluate((read(products) * factor).column_sums(), norm.weight.dtype),
        "bias": lambda: t.evaluate(read(totals).column_sums(), norm.bias.dtype),
    }


def _in_groups_of_one(
    x: torch.Tensor, weight: Any, bias: Any, epsilon: float, data_format: str
) -> tuple[Any, ...]:
    return x, x.size(-1 if is_channels_last(data_format) else 1), epsilon, weight, bias, data_format


def declare(recipes: Recipes, kind: type[GroupNorm]) -> None:
    """A back end may have its own `kind`, with another way to `moments` and `sums`."""

    def of_instances(t: Trace, *arguments: Any) -> GroupNorm:
        return kind(t, *_in_groups_of_one(*arguments))

    def register(name: str, make: Callable[..., GroupNorm]) -> None:
        recipes.of(name)(lambda t, *arguments: _output(make(t, *arguments)))
        recipes.of_backward(name)(lambda t, seed, *arguments: _gradients(make(t, *arguments), seed))

    register("group_norm", kind)
    register("instance_norm", of_instances)


declare(RECIPES, GroupNorm)
