"""Loss scaling: keeps small float16 gradients from flushing to zero, and skips overflowed steps."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from oarlock import ops
from oarlock.amp.loss_scale import LossScale, Schedule
from oarlock.amp.mixed_optimizer import (
    OptimizerWithMixedPrecision,
    check_skippable,
    overrides,
    warn_of_own_minimize,
)
from oarlock.amp.verdicts import Verdict, Verdicts
from oarlock.amp.watchdog import Watchdog
from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.interrupts import Uninterrupted
from oarlock.core.parameter import reducers_of
from oarlock.core.spread import groups_sharing
from oarlock.core.tensor import Tensor
from oarlock.ops.collectives import new_receipt
from oarlock.optimizer import Optimizer
from oarlock.optimizer.batches import Batch, can_fuse, unscaled


class AmpScaler:
    """Paddle's older scaler: `scale`, `backward`, `minimize`. See `GradScaler`."""

    # For `jit`, which records again when any other attribute changes.
    _CACHES = ("_own_verdicts", "_watchdog", "_last_skipped")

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
        periods = (incr_every_n_steps, decr_every_n_nan_or_inf)
        ratios = (incr_ratio, decr_ratio) if enable else (2.0, 0.5)
        schedule = Schedule(*ratios, *periods, bool(use_dynamic_loss_scaling))
        self._loss_scale = LossScale(init_loss_scaling if enable else 1.0, schedule)
        self._own_verdicts = Verdicts()
        self._watchdog = Watchdog(self._loss_scale)
        self._last_skipped: Tensor | None = None

    @property
    def _verdicts(self) -> Verdicts:
        return active_mode().working_copy(self._own_verdicts)

    @property
    def last_step_skipped(self) -> bool:
        """Whether the latest step overflowed, for any of the optimizers that took part."""
        active_mode().frozen("reading last_step_skipped")
        return self._last_skipped is not None and bool(self._last_skipped)

    # Trainers read these private names of Paddle's, the misspelt one too.
    _cache_founf_inf = _cache_found_inf = _found_inf = last_step_skipped

    @property
    def _scale(self) -> Tensor:
        return self._loss_scale.tensor

    def scale(self, var: Tensor) -> Tensor:
        """`var` times the scale, in float32 or wider. A 0-D loss comes back with shape [1]."""
        if not self._enable:
            return var
        if not isinstance(var, Tensor):
            raise TypeError(f"scale takes one Tensor, got {type(var).__name__}")
        scale = self._loss_scale.tensor.clone()
        self._verdicts.note_scaling(scale)
        dtype = dtypes.float64 if var.dtype is dtypes.float64 else dtypes.float32
        with casting(None):
            return var.astype(dtype) * scale.to(var.place, dtype)

    def minimize(
        self, optimizer: Any, loss: Tensor, startup_program: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Unscales, calls `optimizer.minimize` unless a gradient overflowed, and updates.

        In a static graph it records all that, and the backward pass.
        """
        if not self._enable:
            return optimizer.minimize(loss, startup_program, *args, **kwargs)
        mode = active_mode()
        # Only Python can skip somebody else's step, and only `.grad` can hand it the gradients.
        if mode.keeps_gradients and overrides(optimizer, "minimize", "apply_gradients", "step"):
            result = None, None
            if not self._overflowed_before_step(optimizer):
                result = optimizer.minimize(loss, startup_program, *args, **kwargs)
            self._update(only_stepped=True)
            return result
        is_wrapped = isinstance(optimizer, OptimizerWithMixedPrecision)
        inner = optimizer._optimizer if is_wrapped else optimizer
        check_skippable(inner)
        warn_of_own_minimize(inner)
        with mode.resuming(loss, startup_program) as recorded:
            if is_wrapped:
                optimizer = optimizer._prepared_for(loss)
            if mode.awaits_scaling(loss, self._verdicts.applied_scale):
                loss = self.scale(loss)
            pairs = optimizer.backward(loss, startup_program, *args, **kwargs)
            self._apply_gradients(optimizer, pairs)
        return recorded, pairs

    def _apply_gradients(self, optimizer: Optimizer, pairs: list[tuple[Tensor, Tensor]]) -> None:
        self._step(optimizer, optimizer._batches(pairs))
        self._update(only_stepped=True)

    def _step(self, optimizer: Optimizer, batches: list[Batch]) -> None:
        """Leaves the skipping, and if it can the unscaling, to the optimizer's own pass."""
        verdict = self._pending(optimizer, "step")
        if verdict is None and not can_fuse(batches):
            verdict, batches = self._unscale(optimizer, batches)
        if verdict is not None:
            optimizer._update(batches, skip=verdict.overflowed)
        else:
            scale = self._scale_in(batches)
            norms, overflowed = self._inspect(batches)
            optimizer._update(batches, norms, _inverse(scale), overflowed)
            verdict = self._judge(optimizer, batches, scale, norms, overflowed)
        self._finish_step(verdict)

    def _overflowed_before_step(self, optimizer: Any) -> bool:
        """Unscales for an optimizer whose step is its own, and so must be skipped from here."""
        verdict = (
            self._pending(optimizer, "step") or self._unscale(optimizer, _batches(optimizer))[0]
        )
        self._finish_step(verdict)
        return bool(verdict.overflowed)

    def _pending(self, optimizer: Any, call: str) -> Verdict | None:
        # A constant scale needs no `update`, so stepping again is what starts the next round.
        return self._verdicts.pending(optimizer, call, self.is_use_dynamic_loss_scaling())

    def _unscale(self, optimizer: Any, batches: list[Batch]) -> tuple[Verdict, list[Batch]]:
        scale = self._scale_in(batches)
        batches = unscaled(batches, _inverse(scale))
        return self._judge(optimizer, batches, scale, *self._inspect(batches)), batches

    def _scale_in(self, batches: Sequence[Batch]) -> Tensor:
        return self._verdicts.scale_carried_by(_parameters(batches), self._loss_scale.tensor)

    def _inspect(self, batches: Sequence[Batch]) -> tuple[list[Tensor], Tensor]:
        scale, norms = self._loss_scale.tensor, [ops.l2_norms(batch.grads) for batch in batches]
        overflowed = ops.any_non_finite(norms or [scale]).to(scale.place)
        # Ranks that disagreed would part, in their weights and in their scales.
        parameters = _parameters(batches)
        replicas = [each.group.id for each in reducers_of(parameters)]
        for group in dict.fromkeys(replicas + groups_sharing(parameters)):
            overflowed = overflowed.clone()
            ops.all_reduce_(overflowed, new_receipt(), "max", group)
        return norms, overflowed

    def _judge(
        self,
        optimizer: Any,
        batches: Sequence[Batch],
        scale: Tensor,
        norms: list[Tensor],
        overflowed: Tensor,
    ) -> Verdict:
        parameters = _parameters(batches)
        verdict = self._verdicts.add(optimizer, parameters, overflowed)
        watch = functools.partial(self._watchdog.observe, id(optimizer), parameters)
        active_mode().observe(watch, overflowed, scale, *norms)
        return verdict

    def _finish_step(self, verdict: Verdict) -> None:
        verdict.has_stepped = True
        self._report(self._verdicts.any_stepped_overflowed())

    def _report(self, skipped: Tensor) -> None:
        active_mode().observe(functools.partial(setattr, self, "_last_skipped"), skipped)

    def _update(self, only_stepped: bool) -> None:
        overflowed = self._verdicts.close(only_stepped)
        if overflowed is not None:
            with Uninterrupted():
                self._report(overflowed)
                self._loss_scale.update(overflowed)

    def _reschedule(self, **changes: Any) -> None:
        self._loss_scale.schedule = replace(self._loss_scale.schedule, **changes)

    # Settings

    def is_enable(self) -> bool:
        """If not, the scaler passes the loss and the step through unchanged."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Whether `update` moves the scale. A disabled scaler's never does."""
        return self._enable and self._loss_scale.schedule.use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        """The scale that was last set or loaded. `state_dict()['scale']` is the live one."""
        return self._loss_scale.initial

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Sets the live scale too."""
        self._loss_scale.set("init_loss_scaling", new_init_loss_scaling)

    def get_incr_ratio(self) -> float:
        """What the scale is multiplied by when it grows."""
        return self._loss_scale.schedule.incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """It must be above 1."""
        self._reschedule(incr_ratio=new_incr_ratio)

    def get_decr_ratio(self) -> float:
        """What the scale is multiplied by when it shrinks."""
        return self._loss_scale.schedule.decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """It must be between 0 and 1."""
        self._reschedule(decr_ratio=new_decr_ratio)

    def get_incr_every_n_steps(self) -> int:
        """How many good steps in a row make the scale grow."""
        return self._loss_scale.schedule.incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """It must be at least 1. The good steps so far still count."""
        self._reschedule(incr_every_n_steps=new_incr_every_n_steps)

    def get_decr_every_n_nan_or_inf(self) -> int:
        """How many skipped steps in a row make the scale shrink."""
        return self._loss_scale.schedule.decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """It must be at least 1. The skipped steps so far still count."""
        self._reschedule(decr_every_n_nan_or_inf=new_decr_every_n_nan_or_inf)

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """The scale, its counters and its settings. A disabled scaler's is empty."""
        return self._loss_scale.state_dict() if self._enable else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Takes a whole state dict, or raises and changes nothing. A disabled scaler ignores it."""
        if not self._enable:
            return
        if not state_dict:
            raise RuntimeError("the scaler's state dict is empty: a disabled scaler saved it")
        self._loss_scale.load_state_dict(state_dict)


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
        if self._pending(optimizer, "unscale_") is not None:
            raise RuntimeError("unscale_() cannot follow unscale_() until update() is called")
        self._unscale(optimizer, _batches(optimizer))

    def step(self, optimizer: Any) -> None:
        """Unscales, if `unscale_` has not, and steps unless one of its gradients overflowed."""
        if not self._enable:
            optimizer.step()
        elif not overrides(optimizer, "step"):
            self._step(optimizer, optimizer._batches())
        elif not self._overflowed_before_step(optimizer):
            optimizer.step()

    def update(self) -> None:
        """Moves the scale by the steps since the last call: down if any of them overflowed."""
        self._update(only_stepped=False)


def _batches(optimizer: Any) -> list[Batch]:
    if not hasattr(optimizer, "_batches"):
        raise TypeError(f"the scaler needs an Optimizer, got {type(optimizer).__name__}")
    return optimizer._batches()


def _parameters(batches: Sequence[Batch]) -> list[Tensor]:
    return [each for batch in batches for each in batch.parameters]


def _inverse(scale: Tensor) -> Tensor:
    with casting(None):
        return ops.reciprocal(scale)
