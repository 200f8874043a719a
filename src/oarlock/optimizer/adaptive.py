"""The optimizers before Adam that give each element a rate of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.checks import Check, as_epsilon, as_share, non_negative, switch
from oarlock.optimizer.groups import Group, Parameters
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.optimizer import Optimizer


class Adagrad(Optimizer):
    """`total += grad ** 2`, then `weight -= rate * grad / (sqrt(total) + epsilon)`."""

    _checks: ClassVar[Mapping[str, Check]] = {
        **Optimizer._checks,
        "epsilon": as_epsilon,
        "initial_accumulator_value": non_negative,
    }
    _hyper_names = ("epsilon",)

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
        *,
        master_weights: str | None = None,
    ) -> None:
        self._set_options(epsilon=epsilon, initial_accumulator_value=initial_accumulator_value)
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )

    def _rule(self, group: Group) -> str:
        return "adagrad"

    def _first_slot_values(self, group: Group) -> list[float]:
        return [self._option(group, "initial_accumulator_value")]

    def _is_lazy(self, group: Group) -> bool:
        return self._only_gradients_move(group)


class Adadelta(Optimizer):
    """`weight -= rate * grad * sqrt(u + epsilon) / sqrt(g + epsilon)`, where g and u are running
    means of the squared gradient and the squared update."""

    _checks: ClassVar[Mapping[str, Check]] = {
        **Optimizer._checks,
        "epsilon": as_epsilon,
        "rho": as_share,
    }
    _hyper_names = ("rho", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        self._set_options(epsilon=epsilon, rho=rho)
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )

    def _rule(self, group: Group) -> str:
        return "adadelta"


class RMSProp(Optimizer):
    """`change = momentum * change + rate * grad / sqrt(g + epsilon)`, then `weight -= change`.

    g is a running mean of the squared gradient, less the squared mean gradient if `centered`.
    """

    _checks: ClassVar[Mapping[str, Check]] = {
        **Adadelta._checks,
        "momentum": non_negative,
        "centered": switch,
    }
    _hyper_names = ("rho", "epsilon", "momentum")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        self._set_options(rho=rho, epsilon=epsilon, momentum=momentum, centered=centered)
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )

    def _rule(self, group: Group) -> str:
        return "centered_rmsprop" if self._option(group, "centered") else "rmsprop"
