"""An optimizer's learning rate: a number or a schedule, which a step reads as a tensor."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_number
from oarlock.core.places import torch_device
from oarlock.core.tensor import Tensor, wrap
from oarlock.ops.fills import fill_tensor
from oarlock.optimizer.checks import finite
from oarlock.optimizer.lr import LRScheduler


class Rated:
    """A base of `Optimizer`, and of nothing else."""

    _learning_rate: float | LRScheduler
    _rate_cache: tuple[object, Tensor] | None

    def get_lr(self) -> float:
        """The rate that the next step uses."""
        active_mode().frozen("reading the learning rate")
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        """Changes a constant rate."""
        active_mode().frozen("setting the learning rate")
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr cannot override a scheduler; use set_lr_scheduler")
        self._learning_rate = finite("learning_rate", value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Replaces the constant rate, or the present schedule, from the next step on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"scheduler must be an LRScheduler, got {scheduler!r}")
        self._learning_rate = scheduler

    def _rate(self, parameters: Sequence[Tensor]) -> Tensor:
        is_double = dtypes.float64 in [each.dtype for each in parameters]
        dtype = torch.float64 if is_double else torch.float32
        read = functools.partial(self._present_rate, dtype, torch_device(parameters[0].place))
        return active_mode().reading("learning_rate", read)

    def _present_rate(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        key = self.get_lr(), dtype, device
        if self._rate_cache is None or self._rate_cache[0] != key:
            rate = checked_number("the learning rate", float(key[0]))
            self._rate_cache = key, wrap(fill_tensor(rate, dtype, device))
        return self._rate_cache[1]
