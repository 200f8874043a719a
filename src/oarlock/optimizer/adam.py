"""Adam and Adamax (Kingma and Ba, 2015), NAdam (Dozat, 2016), AdamW (Loshchilov and Hutter, 2019),
RAdam (Liu and others, 2020) and LAMB (You and others, 2020)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.checks import (
    Check,
    as_beta,
    as_epsilon,
    as_function,
    finite,
    non_negative,
    number_or_tensor,
    switch,
)
from oarlock.optimizer.groups import Group, Parameters
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.optimizer import Optimizer
from oarlock.optimizer.storage import Storage, checked_moments


class _TwoMoments(Optimizer):
    _checks: ClassVar[Mapping[str, Check]] = {
        **Optimizer._checks,
        "beta1": as_beta,
        "beta2": as_beta,
        "epsilon": as_epsilon,
    }
    _hyper_names = ("beta1", "beta2", "epsilon")


class Adam(_TwoMoments):
    """`weight -= rate * m / (sqrt(v) + epsilon)`, with bias-corrected moments m and v.

    `weight_decay` is added to the gradient. `lazy_mode` leaves alone the rows that a sparse
    gradient lacks. `multi_precision` keeps a float32 master of each half weight. Every step is
    multi-tensor, so `use_multi_tensor` changes nothing. `amsgrad` uses the largest v so far.

    `moment_dtype` is `'float32'` by default, or `'float16'`, `'bfloat16'`, `'int8'` or `'int4'`.

        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad ** 2

    At step `t`, the correction divides these by `1 - beta1 ** t` and `1 - beta2 ** t`.
    """

    _checks: ClassVar[Mapping[str, Check]] = {**_TwoMoments._checks, "lazy_mode": switch}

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
        *,
        moment_dtype: str | None = None,
        master_weights: str | None = None,
    ) -> None:
        self._set_options(beta1=beta1, beta2=beta2, epsilon=epsilon, lazy_mode=lazy_mode)
        self._storage = replace(self._storage, moment_dtype=checked_moments(moment_dtype))
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )
        self._multi_precision = multi_precision
        self._amsgrad = amsgrad

    def _rule(self, group: Group) -> str:
        return "amsgrad" if self._amsgrad else "adam"

    def _is_lazy(self, group: Group) -> bool:
        return self._option(group, "lazy_mode")


class AdamW(Adam):
    """Adam, after `weight *= 1 - rate * weight_decay`.

    `apply_decay_param_fun(parameter.name)` says whether a parameter decays, and
    `lr_ratio(parameter)` multiplies its rate. A parameter's own regulariser applies as well.

    Without `moment_dtype`, `use_lowprecision_moment` gives a half parameter moments of its own
    dtype, and `xpu_adamw_moment_dtype=fp16` in the environment gives the rest float16 ones.
    """

    _checks: ClassVar[Mapping[str, Check]] = {
        **Adam._checks,
        "weight_decay": number_or_tensor(),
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
        *,
        moment_dtype: str | None = None,
        master_weights: str | None = None,
    ) -> None:
        if use_lowprecision_moment and moment_dtype is not None:
            raise ValueError("give moment_dtype or use_lowprecision_moment, not both")
        self._storage = Storage(
            use_lowprecision_moment=bool(use_lowprecision_moment), reads_environment=True
        )
        self._lr_ratio = as_function("lr_ratio", lr_ratio)
        self._apply_decay_param_fun = as_function("apply_decay_param_fun", apply_decay_param_fun)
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
            moment_dtype=moment_dtype,
            master_weights=master_weights,
        )

    @property
    def _use_lowprecision_moment(self) -> bool:
        return self._storage.use_lowprecision_moment

    def _regularizer(self, group: Group) -> None:
        return None

    def _rate_and_decay(self, group: Group, parameter: Tensor) -> tuple[float, float]:
        ratio = 1.0
        if self._lr_ratio is not None:
            ratio = checked_number("lr_ratio", float(self._lr_ratio(parameter)), at_least=0)
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(parameter.name)
        return ratio, float(self._option(group, "weight_decay")) if decays else 0.0


class _AdamVariant(_TwoMoments):
    """One that has no options beyond the betas and epsilon."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        self._set_options(beta1=beta1, beta2=beta2, epsilon=epsilon)
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )


class Adamax(_AdamVariant):
    """`peak = max(abs(grad), beta2 * peak + epsilon)`, then `weight -= rate * m / peak`, with the
    bias-corrected mean gradient m."""

    def _rule(self, group: Group) -> str:
        return "adamax"


class RAdam(_AdamVariant):
    """Adam whose rate is cut while the second moment is young. Its first steps use m alone."""

    def _rule(self, group: Group) -> str:
        return "radam"


class NAdam(_TwoMoments):
    """Adam with Nesterov's momentum, which is `beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)`."""

    _checks: ClassVar[Mapping[str, Check]] = {**_TwoMoments._checks, "momentum_decay": non_negative}

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.002,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-8,
        momentum_decay: float = 0.004,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        self._set_options(beta1=beta1, beta2=beta2, epsilon=epsilon, momentum_decay=momentum_decay)
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )

    def _rule(self, group: Group) -> str:
        return "nadam"

    def _hyper(self, group: Group) -> Sequence[float | Tensor]:
        return [*super()._hyper(group), 0.96 ** self._option(group, "momentum_decay")]


class Lamb(_TwoMoments):
    """AdamW's step, resized for each parameter to `rate` times the parameter's norm.

    A parameter that has no decay, as when `exclude_from_weight_decay_fn(parameter)` is true, is
    resized only with `always_adapt`.
    """

    _checks: ClassVar[Mapping[str, Check]] = {
        **_TwoMoments._checks,
        "lamb_weight_decay": finite,
        "exclude_from_weight_decay_fn": as_function,
    }

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-6,
        parameters: Parameters | None = None,
        grad_clip: ClipGradBase | None = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        self._set_options(beta1=beta1, beta2=beta2, epsilon=epsilon)
        self._set_options(
            lamb_weight_decay=lamb_weight_decay,
            exclude_from_weight_decay_fn=exclude_from_weight_decay_fn,
        )
        super().__init__(learning_rate, parameters, None, grad_clip, master_weights=master_weights)
        self._multi_precision = multi_precision
        self.always_adapt = always_adapt

    def _rule(self, group: Group) -> str:
        return "lamb"

    def _rate_and_decay(self, group: Group, parameter: Tensor) -> tuple[float, float]:
        excludes = self._option(group, "exclude_from_weight_decay_fn")
        is_excluded = excludes is not None and excludes(parameter)
        return 1.0, 0.0 if is_excluded else self._option(group, "lamb_weight_decay")

    def _trusts(self, decay: float) -> bool:
        return decay > 0 or self.always_adapt
