"""The update rules, each written once.

A rule is arithmetic on `Number`s: PyTorch tensors in the plain twin, vector registers in the native
kernel. It never sees how a value is stored.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from oarlock.core.half_bits import Number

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
    uses_trust_ratio: float = 0.0


# The leading settings for which `conditioned` changes nothing.
UNCONDITIONED = Settings()[:5]


def conditioned(grad: Number, weight: Number, settings: Settings) -> Number:
    """The gradient that a rule sees: clamped, multiplied and regularised."""
    grad = grad.clamp(settings.lowest, settings.highest) * settings.grad_multiplier
    # Without the `where`, no decay of an infinite weight, such as a mask, would be NaN.
    decays = settings.l2 * settings.l2 > 0  # Of either sign.
    return grad + settings.l1 * weight.sign() + (settings.l2 * weight).where(decays, 0)


def trust_ratio(norms: Numbers, settings: Settings) -> Number:
    """LAMB's multiplier of the rate, which makes a step's length a share of the weight's."""
    weight_norm, direction_norm = norms
    ratio = (weight_norm / direction_norm).where(direction_norm > 0, 1.0)
    return ratio.where(weight_norm * settings.uses_trust_ratio > 0, 1.0)


class Rule(ABC):
    """`slots` hold a value for each element, and `counters` one for the whole parameter."""

    has_trust_ratio = False
    # Slots that are stored with a leading axis of past values, beside counters that are stored as
    # integers. The optimizer picks the value that the rule sees.
    histories: tuple[str, ...] = ()

    @property
    def slots(self) -> tuple[str, ...]:
        return ()

    @property
    def squares(self) -> tuple[int, ...]:
        """The positions of the slots that are second moments, for the narrow formats."""
        return ()

    @property
    def counters(self) -> tuple[str, ...]:
        return ()

    def slot_shapes(self, shape: Sequence[int], history_length: int) -> dict[str, tuple[int, ...]]:
        stacked = (history_length, *shape)
        return {each: stacked if each in self.histories else stacked[1:] for each in self.slots}

    @abstractmethod
    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        """What to subtract from the weight, and the new slots."""

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        """The counters for the next step."""
        return ()

    def first_counters(self, hyper: Sequence[float]) -> Numbers:
        return self.advance([1.0] * len(self.counters), hyper)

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
        """The new weight and slots, for a gradient that is `conditioned`."""
        rate = rate * settings.rate_multiplier
        change, slots = self.change(grad, rate, slots, counters, hyper)
        return weight * (1 - rate * settings.decoupled_decay) - change, slots

    def direction(
        self,
        weight: Number,
        grad: Number,
        slots: Numbers,
        counters: Numbers,
        hyper: Numbers,
        settings: Settings,
    ) -> Number:
        """What `step` would subtract from the weight at a rate of 1."""
        return self.change(grad, 1.0, slots, counters, hyper)[0] + settings.decoupled_decay * weight


class Sgd(Rule):
    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        return rate * grad, ()


@dataclass(frozen=True, eq=False)
class Momentum(Rule):
    nesterov: bool
    slots = ("velocity",)

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        (momentum,) = hyper
        velocity = momentum * slots[0] + grad
        return rate * (grad + momentum * velocity if self.nesterov else velocity), (velocity,)


def _moments(grad: Number, slots: Numbers, beta1: Number, beta2: Number) -> list[Number]:
    return [beta1 * slots[0] + (1 - beta1) * grad, beta2 * slots[1] + (1 - beta2) * grad * grad]


@dataclass(frozen=True, eq=False)
class Adam(Rule):
    amsgrad: bool = False
    has_trust_ratio: bool = False

    @property
    def slots(self) -> tuple[str, ...]:
        return ("moment1", "moment2", "moment2_max") if self.amsgrad else ("moment1", "moment2")

    @property
    def squares(self) -> tuple[int, ...]:
        return (1, 2) if self.amsgrad else (1,)

    @property
    def counters(self) -> tuple[str, ...]:
        return ("beta1_pow_acc", "beta2_pow_acc")

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        beta1, beta2, epsilon = hyper
        moments = _moments(grad, slots, beta1, beta2)
        if self.amsgrad:
            moments.append(moments[1].maximum(slots[2]))
        # The bias corrections are kept apart from the moments, so they leave the inner loop.
        step_size = rate / (1 - counters[0])
        spread = moments[-1].sqrt() * (1 / (1 - counters[1]).sqrt()) + epsilon
        return step_size * moments[0] / spread, moments

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        return counters[0] * hyper[0], counters[1] * hyper[1]


class RAdam(Rule):
    """The second moment weighs a gradient by `beta2 ** age`. Two counters add up those weights, and
    the weighted ages. They give the average's length without the usual formula's cancellation,
    which in float32 would decide at random whether the fifth step is rectified.
    """

    slots = ("moment1", "moment2")
    squares = (1,)
    counters = ("beta1_pow_acc", "weight_sum", "age_sum")

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        (beta1, beta2, epsilon), (beta1_power, weights, ages) = hyper, counters
        moments = _moments(grad, slots, beta1, beta2)
        length, longest = 1 + 2 * ages / weights, (1 + beta2) / (1 - beta2)
        rectifier = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        adaptive = (rectifier * (1 - beta2) * weights).sqrt() / (moments[1].sqrt() + epsilon)
        return rate / (1 - beta1_power) * moments[0] * adaptive.where(length > 5, 1.0), moments

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        (beta1, beta2, _), (beta1_power, weights, ages) = hyper, counters
        return beta1_power * beta1, 1 + beta2 * weights, beta2 * (ages + weights)

    def first_counters(self, hyper: Sequence[float]) -> Numbers:
        return hyper[0], 1.0, 0.0


class NAdam(Rule):
    """The momentum rises from half of beta1 towards it, as the powers of `decay` fall."""

    slots = ("moment1", "moment2")
    squares = (1,)
    counters = ("decay_pow_acc", "beta2_pow_acc", "mu_product")

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        (beta1, beta2, epsilon, decay), (power, beta2_power, product) = hyper, counters
        moments = _moments(grad, slots, beta1, beta2)
        now, later = beta1 * (1 - 0.5 * power), beta1 * (1 - 0.5 * power * decay)
        ahead = later / (1 - product * later) * moments[0] + (1 - now) / (1 - product) * grad
        spread = moments[1].sqrt() * (1 / (1 - beta2_power).sqrt()) + epsilon
        return rate * ahead / spread, moments

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        beta1, beta2, _, decay = hyper
        power = counters[0] * decay
        return power, counters[1] * beta2, counters[2] * beta1 * (1 - 0.5 * power)


class Adamax(Rule):
    slots = ("moment", "inf_norm")
    counters = ("beta1_pow_acc",)

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        beta1, beta2, epsilon = hyper
        moment = beta1 * slots[0] + (1 - beta1) * grad
        peak = grad.abs().maximum(beta2 * slots[1] + epsilon)
        return rate / (1 - counters[0]) * moment / peak, (moment, peak)

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        return (counters[0] * hyper[0],)


class Adagrad(Rule):
    slots = ("moment",)

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        (epsilon,) = hyper
        total = slots[0] + grad * grad
        return rate * grad / (total.sqrt() + epsilon), (total,)


class Adadelta(Rule):
    slots = ("_avg_squared_grad", "_avg_squared_update")

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        rho, epsilon = hyper
        mean_square = rho * slots[0] + (1 - rho) * grad * grad
        update = (slots[1] + epsilon).sqrt() / (mean_square + epsilon).sqrt() * grad
        return rate * update, (mean_square, rho * slots[1] + (1 - rho) * update * update)


@dataclass(frozen=True, eq=False)
class RmsProp(Rule):
    centered: bool
    slots = ("momentum", "mean_square", "mean_grad")

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        rho, epsilon, momentum = hyper
        variance = mean_square = rho * slots[1] + (1 - rho) * grad * grad
        mean = slots[2]
        if self.centered:
            mean = rho * mean + (1 - rho) * grad
            # For a steady gradient, rounding can make the difference negative.
            variance = (mean_square - mean * mean).clamp(min=0.0)
        change = momentum * slots[0] + rate * grad / (variance + epsilon).sqrt()
        return change, (change, mean_square, mean)


class AverageGradient(Rule):
    """`d` is the sum of `m` gradients, of which `y` is the one to be replaced."""

    slots = ("d", "y")
    histories = ("y",)
    counters = ("m",)

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        total = slots[0] - slots[1] + grad
        return rate / counters[0] * total, (total, grad)

    def advance(self, counters: Numbers, hyper: Numbers) -> Numbers:
        return (counters[0] + 0,)  # A new value, as it is written over the old one.

    def first_counters(self, hyper: Sequence[float]) -> Numbers:
        return (0,)


class Rprop(Rule):
    slots = ("prevs", "learning_rates")

    def change(
        self, grad: Number, rate: Number, slots: Numbers, counters: Numbers, hyper: Numbers
    ) -> tuple[Number, Numbers]:
        (shrink, grow, least, most), (previous, size) = hyper, slots
        agreement = grad * previous
        size = (size * grow).where(agreement > 0, (size * shrink).where(agreement < 0, size))
        size, grad = size.clamp(least, most), (0 * size).where(agreement < 0, grad)
        return size * grad.sign(), (grad, size)


RULES: dict[str, Rule] = {
    "sgd": Sgd(),
    "momentum": Momentum(nesterov=False),
    "nesterov": Momentum(nesterov=True),
    "adam": Adam(),
    "amsgrad": Adam(amsgrad=True),
    "lamb": Adam(has_trust_ratio=True),
    "radam": RAdam(),
    "nadam": NAdam(),
    "adamax": Adamax(),
    "adagrad": Adagrad(),
    "adadelta": Adadelta(),
    "asgd": AverageGradient(),
    "rprop": Rprop(),
    "rmsprop": RmsProp(centered=False),
    "centered_rmsprop": RmsProp(centered=True),
}
