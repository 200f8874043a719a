"""Batch norm. One pass over memory gives both moments, and nothing cancels."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from oarlock.core.deferred_errors import failure_flag, is_deferred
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

_F32 = torch.float32
# A channel's cells in one sample are worth a row of their own if there are this many.
_SHORTEST_PLANE = 32


class BatchNorm:
    """Takes the op's arguments, and the batch's `moments` if they are known.

    Its rows are the channels of a cell, unless `x` lies in planes: then they are a channel's cells.
    """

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
        moments: Sequence[torch.Tensor] = (),
    ) -> None:
        require(x.ndim > 1 and 0 <= momentum <= 1 and 0 <= epsilon < math.inf)
        self.t, self._axis, self._shape = t, -1 if is_channels_last(data_format) else 1, x.shape
        self.weight, self.bias, self._momentum = weight, bias, momentum
        self._running, self._channels = (running_mean, running_var), [x.size(self._axis)]
        vectors = [each for each in (weight, bias, *self._running) if each is not None]
        require_floats(x, *vectors)
        require(all(list(each.shape) == self._channels for each in vectors))
        self._count = x.numel() // x.size(self._axis)
        require(self._count > 1)
        is_wide = self._axis == 1 and x.shape[2:].numel() >= _SHORTEST_PLANE
        self._is_planar = is_wide and x.is_contiguous()
        self._x = self._rows_of(x)
        self.uses_batch = training if use_global_stats is None else not use_global_stats
        if self.uses_batch:
            self.moments = moments or self._remembered("moments", self._x, self._measured)
        else:
            self.moments = self._vector("mean", lambda mean: mean, running_mean), running_var
        mean, variance = self.moments
        self._centred = read(self._x) - self._spread(mean)
        self._factor = self._vector(
            ("factor", epsilon), lambda x: 1 / (x + epsilon).sqrt(), variance
        )
        self._scale = self._factor
        if weight is not None:
            self._scale = self._vector("product", operator.mul, self._factor, weight)

    def output(self) -> torch.Tensor:
        value = self._centred * self._spread(self._scale)
        if self.bias is not None:
            value += self._spread(self._vector("shift", lambda bias: bias, self.bias))
        if self.uses_batch:
            self._update_running()
        return self._result(value)

    def gradients(self, seed: torch.Tensor) -> Gradients:
        t, rows = self.t, self._rows_of(seed)
        grad, factor = read(rows), read(self._factor)
        # Parallel branches share their seed, and so its sums.
        total = self._remembered("sums", rows, lambda: self._sums(grad))
        along = self._sums(grad * self._centred) * factor

        def of_x() -> torch.Tensor:
            free = grad
            if self.uses_batch:
                mean, slope = self._stored(total / self._count, along * factor / self._count)
                free = grad - self._spread(mean) - self._centred * self._spread(slope)
            return self._result(free * self._spread(self._scale))

        return {
            "x": of_x,
            "weight": lambda: t.evaluate(along, self.weight.dtype),
            "bias": lambda: t.evaluate(total, self.bias.dtype),
        }

    def _remembered(self, name: str, rows: torch.Tensor, make: Callable[[], Any]) -> Any:
        """The same memory may be planes to one norm, and cells to another."""
        return self.t.remembered((name, self._is_planar), rows, make)

    def _rows_of(self, x: torch.Tensor) -> torch.Tensor:
        if self._is_planar:
            return self.t.contiguous(x).flatten(2)
        return self.t.contiguous(x.movedim(self._axis, -1))

    def _result(self, value: Term) -> torch.Tensor:
        rows = self.t.evaluate(value, self._x.dtype)
        return rows.view(self._shape) if self._is_planar else rows.movedim(-1, self._axis)

    def _spread(self, vector: torch.Tensor) -> Term:
        return read(vector[:, None] if self._is_planar else vector)

    def _sums(self, value: Term) -> Term:
        return (read(self.t.per_row(value.row_sum())) if self._is_planar else value).column_sums()

    def _stored(self, *values: Term) -> list[torch.Tensor]:
        vectors = [self.t.empty(self._channels, _F32) for _ in values]
        self.t.assign(*zip(vectors, values, strict=True))
        return vectors

    def _vector(self, name: Hashable, formula: Callable[..., Term], *vectors: Any) -> torch.Tensor:
        """One of our own, so backward can use it whatever is written to the inputs meanwhile."""
        return self.t.derived(name, vectors, lambda t, *x: t.evaluate(formula(*map(read, x))))

    def _measured(self) -> Sequence[torch.Tensor]:
        """Squares are summed in float64, or in a plane, about its own mean."""
        x, count, within = read(self._x), self._count, None
        if self._is_planar:
            centre, count = x.row_mean(), len(self._x)
            within = read(self.t.per_row(((x - centre) * (x - centre)).row_mean()))
            x = read(self.t.per_row(centre))
        x = x.double()
        squares = x * x if within is None else x * x + within
        mean, square = x.column_sums() / count, squares.column_sums() / count
        return self._stored(mean, (square - mean * mean).to(_F32).clamp(0))

    def _update_running(self) -> None:
        updated = {
            old: (read(old) * self._momentum + read(new) * (1 - self._momentum)).to(old.dtype)
            for old, new in zip(self._running, self.moments, strict=True)
        }
        is_sound = sum((each - each for each in updated.values()), term(0)).row_sum().eq(0)
        if is_deferred(device := self.t.backend.device):
            # The flag does change, but nothing moves a write to state across the checks before it.
            is_sound &= read(self.t.frozen(failure_flag(device))).eq(0)
        self.t.assign(*((old, new.where(is_sound, read(old))) for old, new in updated.items()))


@recipe("batch_norm_")
def _batch_norm(t: Trace, *arguments: Any) -> torch.Tensor:
    return BatchNorm(t, *arguments).output()


@gradients_of("batch_norm_")
def _batch_norm_gradients(t: Trace, seed: torch.Tensor, *arguments: Any) -> Gradients:
    return BatchNorm(t, *arguments).gradients(seed)
