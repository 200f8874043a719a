"""The schedule that follows a metric instead of the epoch."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

from oarlock.core.errors import checked_number, plain_number
from oarlock.optimizer.lr.scheduler import LRScheduler, checked_choice


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once the metric has stalled for more than `patience` epochs.

    An improvement must exceed `threshold`, as a share of the best value (`'rel'`) or as it is
    (`'abs'`). After a reduction, `cooldown` epochs are ignored. The rate stops at `min_lr`, and a
    change of at most `epsilon` is not made.
    """

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        # The base constructor would take a step, and there is no metric yet.
        self.base_lr = self.last_lr = checked_number("learning_rate", learning_rate, at_least=0)
        self.mode = checked_choice("mode", str(mode).lower(), "min", "max")
        self.factor = checked_number("factor", factor, at_least=0, below=1)
        self.patience = checked_number("patience", patience, infinite=True)
        self.threshold = checked_number("threshold", threshold)
        self.threshold_mode = checked_choice(
            "threshold_mode", str(threshold_mode).lower(), "rel", "abs"
        )
        self.cooldown = math.ceil(checked_number("cooldown", cooldown))
        self.min_lr = checked_number("min_lr", min_lr)
        self.epsilon = checked_number("epsilon", epsilon)
        self.verbose = verbose
        self.best: float | None = None
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Records this epoch's metric. One that is not finite counts as no improvement."""
        metric = _number(metrics)
        if epoch is not None:
            checked_number("epoch", epoch)
        self.last_epoch = self.last_epoch + 1 if epoch is None else plain_number(epoch)
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
            if self.num_bad_epochs > self.patience:
                self._reduce()

    def _improves(self, metric: float) -> bool:
        if self.best is None or not math.isfinite(metric):
            return math.isfinite(metric)
        margin = self.best * self.threshold if self.threshold_mode == "rel" else self.threshold
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin

    def _reduce(self) -> None:
        self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        reduced = max(self.last_lr * self.factor, self.min_lr)
        if self.last_lr - reduced > self.epsilon:
            self.last_lr = reduced
            self._report()

    def _checked_state(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        state = super()._checked_state(state_dict)
        for key in ("cooldown_counter", "num_bad_epochs"):
            checked_number(key, state[key])
        if state["best"] is not None:
            state["best"] = checked_number("best", _number(state["best"]))
        return state


def _number(metric: Any) -> float:
    number = plain_number(metric)
    if not isinstance(number, numbers.Real):
        raise TypeError(f"the metric must be a number or a one-element tensor, got {metric!r}")
    return float(number)
