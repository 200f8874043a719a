"""Loss scaling: keeps small float16 gradients from flushing to zero, and skips overflowed steps."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.amp.watchdog import Watchdog
from oarlock.core import dtypes
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.optimizer import Optimizer
from oarlock.optimizer.optimizer import Batch

# Below 1, scaling would itself flush gradients. The ceiling keeps 1 / scale well inside float32.
_BOUNDS = (1.0, 2.0**64)
_checked_scale = functools.partial(checked_number, at_least=2.0**-100, at_most=2.0**127)


@dataclass(frozen=True)
class _Schedule:
    """How the scale moves, under the keys of Paddle's state dict."""

    incr_ratio: float
    decr_ratio: float
    incr_every_n_steps: int
    decr_every_n_nan_or_inf: int
    use_dynamic_loss_scaling: bool

    def __post_init__(self) -> None:
        checked_number("incr_ratio", self.incr_ratio, above=1)
        checked_number("decr_ratio", self.decr_ratio, above=0, below=1)
        checked_integer("incr_every_n_steps", self.incr_every_n_steps, at_least=1)
        checked_integer("decr_every_n_nan_or_inf", self.decr_every_n_nan_or_inf, at_least=1)


@dataclass
class _Verdict:
    """One optimizer's progress since the last `update`."""

    optimizer: Any
    overflowed: Tensor
    has_stepped: bool = False


class AmpScaler:
    """Paddle's older scaler: `scale`, `backward`, `minimize`. See `GradScaler`."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**15,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 1000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable = bool(enable)
        self._schedule = _Schedule(
            incr_ratio,
            decr_ratio,
            incr_every_n_steps,
            decr_every_n_nan_or_inf,
            bool(use_dynamic_loss_scaling),
        )
        self.set_init_loss_scaling(init_loss_scaling if enable else 1.0)
        self._good_steps, self._bad_steps = (ops.zeros([1], dtypes.int32) for _ in range(2))
        self._verdicts: dict[int, _Verdict] = {}
        self._last_skipped: Tensor | None = None
        self._watchdog = Watchdog()
        # The scale of the latest `scale` call, and the optimizers that have since removed it.
        self._applied_scale: Tensor | None = None
        self._served: list[Any] = []

    @property
    def last_step_skipped(self) -> bool:
        """Whether the latest step overflowed, for any of the optimizers that took part."""
        return self._last_skipped is not None and bool(self._last_skipped)

    def scale(self, var: Tensor) -> Tensor:
        """`var` times the scale, in float32 or wider. A 0-D loss comes back with shape [1]."""
        if not isinstance(var, Tensor):
            raise TypeError(f"scale takes one Tensor, got {type(var).__name__}")
        if not self._enable:
            return var
        self._applied_scale, self._served = self._scale.clone(), []
        dtype = dtypes.float64 if var.dtype is dtypes.float64 else dtypes.float32
        with casting(None):
            return var.astype(dtype) * self._applied_scale.to(var.place, dtype)

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscales, calls `optimizer.minimize` unless a gradient overflowed, and updates."""
        if not self._enable:
            return optimizer.minimize(*args, **kwargs)
        result: Any = None, None
        if _takes_fused_step(optimizer):
            pairs = optimizer.backward(*args, **kwargs)
            self._fused_step(optimizer, optimizer._batches(pairs))
            result = [], pairs
        elif not self._overflowed_before_step(optimizer):
            result = optimizer.minimize(*args, **kwargs)
        self._update()
        return result

    def _fused_step(self, optimizer: Optimizer, batches: list[Batch]) -> None:
        """Leaves the unscaling and the skipping to the optimizer's own pass over the gradients."""
        verdict = self._verdict_before_step(optimizer)
        if verdict is not None:
            optimizer._update(batches, skip=verdict.overflowed)
        else:
            norms, overflowed = self._inspect(batches)
            optimizer._update(batches, norms, self._inverse_scale(optimizer), overflowed)
            verdict = self._record(optimizer, batches, norms, overflowed)
        self._finish_step(verdict)

    def _overflowed_before_step(self, optimizer: Any) -> bool:
        """Unscales for an optimizer whose step is its own, and so must be skipped from here."""
        verdict = self._verdict_before_step(optimizer) or self._unscale(optimizer)
        self._finish_step(verdict)
        return bool(verdict.overflowed)

    def _verdict(self, optimizer: Any) -> _Verdict | None:
        verdict = self._verdicts.get(id(optimizer))
        # A constant scale needs no `update`, so stepping again is what starts the next round.
        if verdict and verdict.has_stepped and not self._schedule.use_dynamic_loss_scaling:
            self._verdicts = {key: v for key, v in self._verdicts.items() if not v.has_stepped}
            return None
        return verdict

    def _verdict_before_step(self, optimizer: Any) -> _Verdict | None:
        verdict = self._verdict(optimizer)
        if verdict is not None and verdict.has_stepped:
            raise RuntimeError("step() was already called for this optimizer; call update() first")
        return verdict

    def _unscale(self, optimizer: Any) -> _Verdict:
        if not hasattr(optimizer, "_batches"):
            raise TypeError(f"the scaler needs an Optimizer, got {type(optimizer).__name__}")
        batches, inverse = optimizer._batches(), self._inverse_scale(optimizer)
        for batch in batches:
            for parameter, grad in zip(batch.parameters, batch.grads, strict=True):
                if grad.dtype.itemsize > 2:
                    ops.scale_gradient_(grad, inverse)
                else:
                    # In half, the small gradients that scaling preserved would flush to zero.
                    parameter._store_gradient(ops.scale_gradient(grad, inverse, widen=True)._data)
        batches = optimizer._batches()
        return self._record(optimizer, batches, *self._inspect(batches))

    def _inspect(self, batches: list[Batch]) -> tuple[list[Tensor], Tensor]:
        norms = [ops.l2_norms(batch.grads) for batch in batches]
        return norms, ops.any_non_finite(norms or [self._scale]).to(self._scale.place)

    def _inverse_scale(self, optimizer: Any) -> Tensor:
        # One optimizer's `minimize` may move the scale while another's gradients carry the old one.
        applied = None if optimizer in self._served else self._applied_scale
        with casting(None):
            return 1 / (self._scale if applied is None else applied)

    def _record(
        self, optimizer: Any, batches: list[Batch], norms: list[Tensor], overflowed: Tensor
    ) -> _Verdict:
        if optimizer not in self._served:
            self._served.append(optimizer)
        verdict = self._verdicts[id(optimizer)] = _Verdict(optimizer, overflowed)
        self._watchdog.observe(optimizer, batches, norms, overflowed, self._can_shrink)
        return verdict

    def _can_shrink(self) -> bool:
        return self._schedule.use_dynamic_loss_scaling and float(self._scale) > _BOUNDS[0]

    def _finish_step(self, verdict: _Verdict) -> None:
        verdict.has_stepped = True
        self._last_skipped = _any([v.overflowed for v in self._verdicts.values() if v.has_stepped])

    def _update(self) -> None:
        verdicts, self._verdicts = self._verdicts, {}
        schedule = self._schedule
        if verdicts and schedule.use_dynamic_loss_scaling:
            ops.update_loss_scaling_(
                self._scale,
                self._good_steps,
                self._bad_steps,
                _any([each.overflowed for each in verdicts.values()]),
                (schedule.incr_every_n_steps, schedule.decr_every_n_nan_or_inf),
                (schedule.incr_ratio, schedule.decr_ratio),
                _BOUNDS,
            )

    # Settings

    def is_enable(self) -> bool:
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        return self._enable and self._schedule.use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        """The scale that was last set or loaded. `state_dict()['scale']` is the live one."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Sets the live scale too."""
        self._init_loss_scaling = _checked_scale("init_loss_scaling", new_init_loss_scaling)
        self._scale = ops.to_tensor([self._init_loss_scaling], dtypes.float32)

    def get_incr_ratio(self) -> float:
        return self._schedule.incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        self._schedule = replace(self._schedule, incr_ratio=new_incr_ratio)

    def get_decr_ratio(self) -> float:
        return self._schedule.decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        self._schedule = replace(self._schedule, decr_ratio=new_decr_ratio)

    def get_incr_every_n_steps(self) -> int:
        return self._schedule.incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        self._schedule = replace(self._schedule, incr_every_n_steps=new_incr_every_n_steps)

    def get_decr_every_n_nan_or_inf(self) -> int:
        return self._schedule.decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        self._schedule = replace(
            self._schedule, decr_every_n_nan_or_inf=new_decr_every_n_nan_or_inf
        )

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """The scale, its counters and its settings. A disabled scaler's is empty."""
        if not self._enable:
            return {}
        counts = {"incr_count": int(self._good_steps), "decr_count": int(self._bad_steps)}
        return {"scale": self._scale.numpy(), **asdict(self._schedule), **counts}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a whole state dict, or raises and changes nothing. A disabled scaler ignores it."""
        if not self._enable:
            return
        if not state_dict:
            raise RuntimeError("the scaler's state dict is empty: a disabled scaler saved it")
        settings = [each.name for each in fields(_Schedule)]
        counters = ("incr_count", "decr_count")
        if missing := [key for key in ("scale", *settings, *counters) if key not in state_dict]:
            raise KeyError(f"the scaler's state dict lacks {missing}")
        schedule = _Schedule(**{key: state_dict[key] for key in settings})
        counts = [checked_integer(key, state_dict[key], at_least=0) for key in counters]
        if np.size(scale := np.asarray(state_dict["scale"])) != 1:
            raise ValueError(f"the scale must be one number, got shape {list(scale.shape)}")
        self.set_init_loss_scaling(_checked_scale("scale", scale.item()))
        self._schedule = schedule
        self._good_steps, self._bad_steps = (ops.to_tensor([n], dtypes.int32) for n in counts)


class GradScaler(AmpScaler):
    """Multiplies the loss before backward, and divides the gradients before the step.

        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    A step whose gradients are not all finite is skipped. The scale shrinks by `decr_ratio` after
    `decr_every_n_nan_or_inf` of those in a row, and grows by `incr_ratio` after
    `incr_every_n_steps` good ones. It does not move below 1 or above 2^64.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        super().__init__(
            enable,
            init_loss_scaling,
            incr_ratio,
            decr_ratio,
            incr_every_n_steps,
            decr_every_n_nan_or_inf,
            use_dynamic_loss_scaling,
        )

    def unscale_(self, optimizer: Any) -> None:
        """Unscales the gradients now, to clip or read them. Half ones become float32."""
        if not self._enable:
            return
        if (verdict := self._verdict(optimizer)) is not None:
            earlier = "step" if verdict.has_stepped else "unscale_"
            raise RuntimeError(f"unscale_() cannot follow {earlier}() until update() is called")
        self._unscale(optimizer)

    def step(self, optimizer: Any) -> None:
        """Unscales, if `unscale_` has not, and steps unless one of its gradients overflowed."""
        if not self._enable:
            optimizer.step()
        elif _takes_fused_step(optimizer):
            self._fused_step(optimizer, optimizer._batches())
        elif not self._overflowed_before_step(optimizer):
            optimizer.step()

    def update(self) -> None:
        """Moves the scale by the steps since the last call: down if any of them overflowed."""
        self._update()


def _takes_fused_step(optimizer: Any) -> bool:
    return isinstance(optimizer, Optimizer) and optimizer._can_unscale()


def _any(flags: list[Tensor]) -> Tensor:
    return functools.reduce(ops.logical_or, flags)
