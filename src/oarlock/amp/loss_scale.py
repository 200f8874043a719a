"""The loss scale, and how it moves."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core import dtypes, names
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor

# Below 1, scaling would itself flush gradients. The ceiling keeps 1 / scale well inside float32.
_BOUNDS = (1.0, 2.0**64)
_STATE = {
    "loss_scaling": dtypes.float32,
    "num_good_steps": dtypes.int32,
    "num_bad_steps": dtypes.int32,
}
_COUNTS = ("incr_count", "decr_count")


@dataclass(frozen=True)
class Schedule:
    """Its fields are the keys of Paddle's state dict."""

    incr_ratio: float
    decr_ratio: float
    incr_every_n_steps: int
    decr_every_n_nan_or_inf: int
    use_dynamic_loss_scaling: bool

    def __post_init__(self) -> None:
        settings: dict[str, float] = {
            "incr_ratio": checked_number("incr_ratio", self.incr_ratio, above=1),
            "decr_ratio": checked_number("decr_ratio", self.decr_ratio, above=0, below=1),
        }
        for name in ("incr_every_n_steps", "decr_every_n_nan_or_inf"):
            settings[name] = math.ceil(checked_number(name, getattr(self, name), at_least=1))
        vars(self).update(settings)


class LossScale:
    """The scale and the counts of good and bad steps.

    They become tensors on first use, since a scaler is often made before the device or the program
    that it will serve is chosen.
    """

    _CACHES = ("_tensors", "_first_values", "initial")

    def __init__(self, initial: float, schedule: Schedule) -> None:
        self.schedule = schedule
        self._first_values: list[float] = [1.0, 0, 0]
        self._tensors: list[Tensor] = []
        self.set("init_loss_scaling", initial)

    @property
    def tensor(self) -> Tensor:
        return self._state()[0]

    def set(self, name: str, scale: float, *counts: int) -> None:
        active_mode().frozen("setting the loss scale")
        self.initial = checked_number(name, scale, at_least=2.0**-100, at_most=2.0**127)
        values = [self.initial, *counts]
        self._first_values[: len(values)] = values
        for tensor, value in zip(self._tensors, values, strict=False):
            tensor.set_value([value])

    def can_shrink_from(self, scale: Tensor) -> bool:
        return self.schedule.use_dynamic_loss_scaling and float(scale) > _BOUNDS[0]

    def update(self, overflowed: Tensor) -> None:
        schedule = self.schedule
        if schedule.use_dynamic_loss_scaling:
            scale, good_steps, bad_steps = self._state()
            periods = (schedule.incr_every_n_steps, schedule.decr_every_n_nan_or_inf)
            ratios = (schedule.incr_ratio, schedule.decr_ratio)
            ops.update_loss_scaling_(
                scale, good_steps, bad_steps, overflowed, periods, ratios, _BOUNDS
            )

    def state_dict(self) -> dict[str, Any]:
        active_mode().frozen("reading the loss scale")
        scale, *counts = [each.item() for each in self._tensors] or self._first_values
        state = {"scale": np.array([scale], np.float32), **asdict(self.schedule)}
        return state | dict(zip(_COUNTS, counts, strict=True))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        settings = [each.name for each in fields(Schedule)]
        if missing := [key for key in ("scale", *settings, *_COUNTS) if key not in state_dict]:
            raise KeyError(f"the scaler's state dict lacks {missing}")
        schedule = Schedule(**{key: state_dict[key] for key in settings})
        counts = [checked_integer(key, state_dict[key], at_least=0) for key in _COUNTS]
        if np.size(scale := np.asarray(state_dict["scale"])) != 1:
            raise ValueError(f"the scale must be one number, got shape {list(scale.shape)}")
        self.set("scale", scale.item(), *counts)
        self.schedule = schedule

    def _state(self) -> list[Tensor]:
        if not self._tensors:
            mode = active_mode()
            with mode.setup():
                self._tensors = [
                    mode.state(ops.full([1], value, dtype), names.generate(name))
                    for (name, dtype), value in zip(_STATE.items(), self._first_values, strict=True)
                ]
        return self._tensors
