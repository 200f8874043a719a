"""The update rules, each written once.

A rule is arithmetic on `Number`s: PyTorch tensors in the plain twin, vector registers in the native
kernel. It never sees how a value is stored.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Number: TypeAlias = Any
Numbers: TypeAlias = Sequence[Number]


class Settings(NamedTuple):
    """What surrounds any rule, for one parameter, in the order that it applies."""

    lowest: float = -float("inf")
    highest: float = float("inf")
    grad_multiplier: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    rate_multiplier: float = 1.0
    decoupled_decay: float = 0.0


class Rule(ABC):
    """`slots` hold a value for each element, and `counters` one for the whole parameter."""

    @property
    def slots(self) -> tuple[str, ...]:
        return ()

    @property
    def counters(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        """What to subtract from the weight, and the new slots."""

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        """The counters for the next step. Those for the first are `advance` of ones."""
        return ()

    def step(
        self,
        weight: Number,
        grad: Number,
        rate: Number,
        slots: Numbers,
        counters: Numbers,
        hyper: Numbers,
        settings: Settings,
    ) -> tuple[Number, Numbers]:
        """The new weight and slots: clamp, regularise, decay, then the rule."""
        grad = grad.clamp(settings.lowest, settings.highest) * settings.grad_multiplier
        # Without the `where`, no decay of an infinite weight, such as a mask, would be NaN.
        grad = grad + settings.l1 * weight.sign() + (settings.l2 * weight).where(settings.l2 > 0, 0)
        rate = rate * settings.rate_multiplier
        change, slots = self.change(grad, rate, slots, counters, hyper)
        return weight * (1 - rate * settings.decoupled_decay) - change, slots


class Sgd(Rule):
    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        return rate * grad, ()


@dataclass(frozen=True, eq=False)
class Momentum(Rule):
    nesterov: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",)

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        (momentum,) = hyper
        velocity = momentum * slots[0] + grad
        return rate * (grad + momentum * velocity if self.nesterov else velocity), (velocity,)


@dataclass(frozen=True, eq=False)
class Adam(Rule):
    amsgrad: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return ("moment1", "moment2", "moment2_max") if self.amsgrad else ("moment1", "moment2")

    @property
    def counters(self) -> tuple[str, ...]:
        return ("beta1_pow_acc", "beta2_pow_acc")

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        beta1, beta2, epsilon = hyper
        moments = [
            beta1 * slots[0] + (1 - beta1) * grad,
            beta2 * slots[1] + (1 - beta2) * grad * grad,
        ]
        if self.amsgrad:
            moments.append(moments[1].maximum(slots[2]))
        # The bias corrections are kept apart from the moments, so they leave the inner loop.
        step_size = rate / (1 - counters[0])
        spread = moments[-1].sqrt() * (1 / (1 - counters[1]).sqrt()) + epsilon
        return step_size * moments[0] / spread, moments

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        return counters[0] * hyper[0], counters[1] * hyper[1]


RULES: dict[str, Rule] = {
    "sgd": Sgd(),
    "momentum": Momentum(nesterov=False),
    "nesterov": Momentum(nesterov=True),
    "adam": Adam(amsgrad=False),
    "amsgrad": Adam(amsgrad=True),
}
