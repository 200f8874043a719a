"""Schedules that move the rate one way, as a function of the epoch."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Sequence

from oarlock.core.errors import checked_integer, checked_number, plain_number
from oarlock.optimizer.lr.scheduler import LRScheduler


class PiecewiseDecay(LRScheduler):
    """The value of the first boundary that is still ahead, or the last value once none is."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.boundaries = list(map(plain_number, boundaries))
        self.values = [checked_number("each value", each) for each in values]
        if len(self.values) <= len(self.boundaries):
            raise ValueError(
                f"values must have more elements than boundaries, "
                f"got {len(self.values)} and {len(self.boundaries)}"
            )
        for each in self.boundaries:
            checked_number("each boundary", each, infinite=True)
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        ahead = (index for index, each in enumerate(self.boundaries) if self.last_epoch < each)
        return self.values[next(ahead, -1)]


class NaturalExpDecay(LRScheduler):
    """`learning_rate * exp(-gamma * epoch)`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = checked_number("gamma", gamma, above=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(LRScheduler):
    """`learning_rate / (1 + gamma * epoch)`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = checked_number("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class ExponentialDecay(LRScheduler):
    """`learning_rate * gamma ** epoch`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = checked_number("gamma", gamma, above=0, below=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` as `(1 - epoch / decay_steps) ** power`.

    With `cycle`, the horizon then moves on to the next multiple of `decay_steps`.
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps = checked_integer("decay_steps", decay_steps, at_least=1)
        self.end_lr = checked_number("end_lr", end_lr)
        self.power = checked_number("power", power, above=0)
        self.cycle = cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        horizon = self.decay_steps
        if self.cycle:
            horizon *= max(1, math.ceil(self.last_epoch / horizon))
        remaining = 1 - min(self.last_epoch, horizon) / horizon
        return (self.base_lr - self.end_lr) * remaining**self.power + self.end_lr


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size = checked_integer("step_size", step_size, at_least=1)
        self.gamma = checked_number("gamma", gamma, below=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones = list(map(plain_number, milestones))
        epochs = [checked_number("each milestone", each) for each in self.milestones]
        if any(earlier >= later for earlier, later in itertools.pairwise(epochs)):
            raise ValueError(f"milestones must be increasing, got {self.milestones}")
        self.gamma = checked_number("gamma", gamma, below=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor`, then stays."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        checked_number("total_steps", total_steps, above=0)
        self.total_steps = plain_number(total_steps)
        self.start_factor = checked_number("start_factor", start_factor, above=0, at_most=1)
        self.end_factor = checked_number("end_factor", end_factor, at_least=0, at_most=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done = min(self.last_epoch / self.total_steps, 1)
        return self.base_lr * (self.start_factor * (1 - done) + self.end_factor * done)


class _FunctionDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"lr_lambda must be a function of the epoch, got {lr_lambda!r}")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)


class LambdaDecay(_FunctionDecay):
    """`learning_rate * lr_lambda(epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_FunctionDecay):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch after the first."""

    # An epoch and the product up to it, so that a step need not start again from epoch 1.
    _known = (0, 1.0)

    def get_lr(self) -> float:
        reached, product = self._known if self._known[0] <= self.last_epoch else (0, 1.0)
        factors = map(self.lr_lambda, range(reached + 1, self.last_epoch + 1))
        product = math.prod(factors, start=product)
        self._known = (self.last_epoch, product)
        return self.base_lr * product
