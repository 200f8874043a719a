"""Stochastic gradient descent, plain and with momentum."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.checks import Check, finite, non_negative, switch
from oarlock.optimizer.groups import Group, Parameters
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.optimizer import Optimizer
from oarlock.optimizer.storage import Storage, checked_moments


class SGD(Optimizer):
    """`weight -= rate * grad`. `multi_precision` keeps a float32 master of each half weight."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )
        self._multi_precision = multi_precision

    def _rule(self, group: Group) -> str:
        return "sgd"

    def _is_lazy(self, group: Group) -> bool:
        return self._only_gradients_move(group)


class Momentum(Optimizer):
    """`velocity = momentum * velocity + grad`, then `weight -= rate * velocity`.

    Nesterov's form steps by `grad + momentum * velocity`. `rescale_grad` multiplies the gradient
    after clipping. Every step is multi-tensor, so `use_multi_tensor` changes nothing.
    `moment_dtype` is as for `Adam`.
    """

    _checks: ClassVar[Mapping[str, Check]] = {
        **Optimizer._checks,
        "momentum": finite,
        "use_nesterov": switch,
        "rescale_grad": non_negative,
    }
    _hyper_names = ("momentum",)

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters | None = None,
        use_nesterov: bool = False,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
        *,
        moment_dtype: str | None = None,
        master_weights: str | None = None,
    ) -> None:
        self._storage = Storage(checked_moments(moment_dtype))
        self._set_options(momentum=momentum, use_nesterov=use_nesterov, rescale_grad=rescale_grad)
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )
        self._multi_precision = multi_precision

    def _rule(self, group: Group) -> str:
        return "nesterov" if self._option(group, "use_nesterov") else "momentum"

    def _grad_multiplier(self, group: Group) -> float:
        return self._option(group, "rescale_grad")
