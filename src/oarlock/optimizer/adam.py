"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.groups import Check, Group, Parameters
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.optimizer import Optimizer

# Beyond these, float32 arithmetic sees an epsilon of 0 or a beta of 1, and divides 0 by 0.
_SMALLEST_EPSILON = 1e-37
_BETA_LIMIT = 0.99999997


def _number_or_tensor(**bounds: Any) -> Check:
    """A tensor is checked by its present value, and read again at each step."""

    def check(name: str, value: Any) -> float | Tensor:
        if not isinstance(value, Tensor):
            return checked_number(name, value, **bounds)
        checked_number(name, value.item(), **bounds)
        return value

    return check


class Adam(Optimizer):
    """`weight -= rate * m / (sqrt(v) + epsilon)`, with bias-corrected moments m and v.

    `weight_decay` is added to the gradient. `lazy_mode` leaves alone the rows that a sparse
    gradient lacks. `multi_precision` keeps a float32 master of each half weight; the moments are
    float32 either way. Every step is multi-tensor, so `use_multi_tensor` changes nothing.
    """

    _checks: ClassVar[Mapping[str, Check]] = {
        **Optimizer._checks,
        "beta1": _number_or_tensor(at_least=0, below=_BETA_LIMIT),
        "beta2": _number_or_tensor(at_least=0, below=_BETA_LIMIT),
        "epsilon": _number_or_tensor(at_least=_SMALLEST_EPSILON),
        "lazy_mode": lambda name, value: bool(value),
    }

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        self._set_options(beta1=beta1, beta2=beta2, epsilon=epsilon, lazy_mode=lazy_mode)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip)
        self._multi_precision = multi_precision
        self._amsgrad = amsgrad

    def _rule(self, group: Group) -> str:
        return "amsgrad" if self._amsgrad else "adam"

    def _hyper(self, group: Group) -> Sequence[float | Tensor]:
        return [self._option(group, name) for name in ("beta1", "beta2", "epsilon")]

    def _is_lazy(self, group: Group) -> bool:
        return self._option(group, "lazy_mode")


class AdamW(Adam):
    """Adam, after `weight *= 1 - rate * weight_decay`.

    `apply_decay_param_fun(parameter.name)` says whether a parameter decays, and
    `lr_ratio(parameter)` multiplies its rate. A parameter's own regulariser applies as well.
    """

    _checks: ClassVar[Mapping[str, Check]] = {
        **Adam._checks,
        "weight_decay": _number_or_tensor(at_least=0),
    }

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float | Tensor = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if use_lowprecision_moment:
            raise NotImplementedError(
                "use_lowprecision_moment is not supported: moments are float32"
            )
        for label, function in (
            ("lr_ratio", lr_ratio),
            ("apply_decay_param_fun", apply_decay_param_fun),
        ):
            if function is not None and not callable(function):
                raise TypeError(f"{label} must be a function, got {function!r}")
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            weight_decay,
            grad_clip,
            lazy_mode,
            multi_precision,
            amsgrad=amsgrad,
        )
        self._lr_ratio = lr_ratio
        self._apply_decay_param_fun = apply_decay_param_fun

    def _regularizer(self, group: Group) -> None:
        return None

    def _rate_and_decay(self, group: Group, parameter: Tensor) -> tuple[float, float]:
        ratio = 1.0
        if self._lr_ratio is not None:
            ratio = checked_number("lr_ratio", float(self._lr_ratio(parameter)), at_least=0)
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(parameter.name)
        return ratio, float(self._option(group, "weight_decay")) if decays else 0.0
