"""Schedules that move the rate up and down between two bounds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from oarlock.core.errors import checked_integer, checked_number
from oarlock.optimizer.lr.scheduler import LRScheduler, checked_choice


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


def _linear(start: float, end: float, done: float) -> float:
    return start + (end - start) * done


class CosineAnnealingDecay(LRScheduler):
    """Half a cosine wave down to `eta_min` at epoch `T_max`. The wave then goes on, back up."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max = checked_integer("T_max", T_max, at_least=1)
        self.eta_min = checked_number("eta_min", eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decays to `eta_min`: one of `T_0` epochs, then each `T_mult` times the last.

    `step` also takes a fractional epoch.
    """

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0 = checked_integer("T_0", T_0, at_least=1)
        self.T_mult = checked_integer("T_mult", T_mult, at_least=1)
        self.eta_min = checked_number("eta_min", eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        # The place in the cycle comes from the epoch, which is all that a state dict holds.
        self.T_cur, self.T_i = self.last_epoch, self.T_0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        return _cosine(self.base_lr, self.eta_min, self.T_cur / self.T_i)


class OneCycleLR(LRScheduler):
    """Rises to `max_learning_rate` over `phase_pct` of the steps, then falls to the end rate.

    It starts at `max_learning_rate / divide_factor`. With `three_phase` it first falls back to
    that, as fast as it rose. Stepping beyond `total_steps` is an error.
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        peak = checked_number("max_learning_rate", max_learning_rate, at_least=0)
        first = peak / checked_number("divide_factor", divide_factor, above=0)
        last = checked_number("end_learning_rate", end_learning_rate, at_least=0)
        self.total_steps = total_steps = checked_integer("total_steps", total_steps, at_least=1)
        limit = 0.5 if three_phase else None
        rise = total_steps * checked_number(
            "phase_pct", phase_pct, at_least=0, at_most=1, below=limit
        )
        checked_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        self.anneal_func = _cosine if anneal_strategy == "cos" else _linear
        # The (step, rate) at which each phase starts or ends.
        self._corners = [(0.0, first), (rise - 1, peak), (total_steps - 1, last)]
        if three_phase:
            self._corners.insert(2, (2 * rise - 2, first))
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        step = self.last_epoch
        if step > self.total_steps:
            raise ValueError(f"cannot take step {step}: total_steps is {self.total_steps}")
        phases = list(itertools.pairwise(self._corners))
        (start, start_lr), (end, end_lr) = next((p for p in phases if step <= p[1][0]), phases[-1])
        done = (step - start) / (end - start) if end != start else 1.0
        # The step that follows the last batch lies beyond the last corner.
        return max(self.anneal_func(start_lr, end_lr, done), 0.0)


class CyclicLR(LRScheduler):
    """A triangle wave between two rates.

    Its height is constant (`'triangular'`), halves each cycle (`'triangular2'`) or shrinks by
    `exp_gamma` each step (`'exp_range'`). A `scale_fn` replaces the mode: it gives the height from
    the number of the `'cycle'`, counted from 1, or of the `'iterations'`, as `scale_mode` says.
    """

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        base = checked_number("base_learning_rate", base_learning_rate, at_least=0)
        self.max_lr = checked_number("max_learning_rate", max_learning_rate, at_least=0)
        self.amplitude = self.max_lr - base
        self._up = self._down = checked_integer("step_size_up", step_size_up, at_least=1)
        if step_size_down is not None:
            self._down = checked_integer("step_size_down", step_size_down, at_least=1)
        if scale_fn is None:
            checked_choice("mode", mode, "triangular", "triangular2", "exp_range")
        elif not callable(scale_fn):
            raise TypeError(f"scale_fn must be a function, got {scale_fn!r}")
        self.mode, self.scale_fn = mode, scale_fn
        self.gamma = checked_number("exp_gamma", exp_gamma, at_least=0)
        self.scale_mode = checked_choice("scale_mode", scale_mode, "cycle", "iterations")
        super().__init__(base, last_epoch, verbose)

    def get_lr(self) -> float:
        finished, step = divmod(self.last_epoch, self._up + self._down)
        wave = step / self._up if step <= self._up else 1 - (step - self._up) / self._down
        return self.base_lr + self.amplitude * wave * self._height(finished)

    def _height(self, finished_cycles: int) -> float:
        if self.scale_fn is not None:
            by_cycle = self.scale_mode == "cycle"
            return self.scale_fn(finished_cycles + 1 if by_cycle else self.last_epoch)
        if self.mode == "exp_range":
            return self.gamma**self.last_epoch
        return 0.5**finished_cycles if self.mode == "triangular2" else 1.0
