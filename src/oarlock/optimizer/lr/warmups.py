"""Schedules that raise the rate first, and lower it afterwards."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.core.errors import checked_integer, checked_number, plain_number
from oarlock.optimizer.lr.plateau import ReduceOnPlateau
from oarlock.optimizer.lr.scheduler import LRScheduler

_INNER_STATE = "LinearWarmup_LR"


class NoamDecay(LRScheduler):
    """`learning_rate * d_model ** -0.5 * min(epoch ** -0.5, epoch * warmup_steps ** -1.5)`."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        checked_number("d_model", d_model, above=0)
        checked_number("warmup_steps", warmup_steps, above=0)
        self.d_model, self.warmup_steps = plain_number(d_model), plain_number(warmup_steps)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        epoch = self.last_epoch
        factor = min(epoch**-0.5, epoch * self.warmup_steps**-1.5) if epoch else 0.0
        return self.base_lr * self.d_model**-0.5 * factor


class LinearWarmup(LRScheduler):
    """Rises from `start_lr` towards `end_lr`, then follows `learning_rate`.

    That is a number, or a scheduler whose epoch 0 is the end of the warm-up. A `ReduceOnPlateau`
    is only read: step it yourself, with the metric.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = checked_number("learning_rate", learning_rate, at_least=0)
        self.learning_rate = learning_rate
        self.warmup_steps = checked_integer("warmup_steps", warmup_steps, at_least=1)
        self.start_lr = checked_number("start_lr", start_lr, at_least=0)
        self.end_lr = checked_number("end_lr", end_lr, above=self.start_lr)
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            rise = self.end_lr - self.start_lr
            return rise * self.last_epoch / self.warmup_steps + self.start_lr
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        if not isinstance(self.learning_rate, ReduceOnPlateau):
            self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        """Includes the state of the scheduler that follows the warm-up."""
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state[_INNER_STATE] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores both schedulers, or neither."""
        if isinstance(self.learning_rate, LRScheduler) and isinstance(state_dict, Mapping):
            if _INNER_STATE not in state_dict:
                raise RuntimeError(f"the state of {type(self).__name__} lacks {[_INNER_STATE]}")
            own = self._checked_state({k: v for k, v in state_dict.items() if k != _INNER_STATE})
            self.learning_rate.set_state_dict(state_dict[_INNER_STATE])
            state_dict = own
        super().set_state_dict(state_dict)
