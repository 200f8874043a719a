"""Turns an optimizer's rule and options into the arguments of a step, and makes its state."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.access import (
    master_of,
    piece_of,
    set_master,
    unwrap,
    wants_master,
)
from oarlock.core.spread import is_cut
from oarlock.core.tensor import Tensor
from oarlock.kernels.noise import first_seed
from oarlock.kernels.rules import RULES, Settings
from oarlock.kernels.step import Formats
from oarlock.nn.clip import ClipGradBase, ClipGradByValue
from oarlock.optimizer.batches import Batch
from oarlock.optimizer.checks import Check, as_clip, as_regularizer, finite
from oarlock.optimizer.groups import Group
from oarlock.optimizer.masters import give_master
from oarlock.optimizer.rate import Rated
from oarlock.optimizer.state import Blueprint, ParameterState, State
from oarlock.optimizer.storage import Storage
from oarlock.regularizer import WeightDecayRegularizer

_formats = functools.cache(Formats)
_UNBOUNDED = (-math.inf, math.inf)


class Planner(Rated):
    """A base of `Optimizer`, and of nothing else."""

    # The options that a group may override. The optimizer's own value of each is `self._<option>`.
    _checks: ClassVar[Mapping[str, Check]] = {
        "learning_rate": finite,
        "weight_decay": as_regularizer,
        "grad_clip": as_clip,
    }
    _hyper_names: ClassVar[tuple[str, ...]] = ()
    _multi_precision = False
    _history_length = 1  # How many values each of the rule's `histories` holds.
    _storage = Storage()
    _state: State
    _positions: dict[Tensor, int]

    # What a subclass defines

    def _rule(self, group: Group) -> str:
        """The key in `kernels.rules.RULES`."""
        raise NotImplementedError(f"{type(self).__name__} has no update rule")

    def _has_rule(self) -> bool:
        """False for a subclass whose update is all its own."""
        return type(self)._rule is not Planner._rule

    def _first_slot_values(self, group: Group) -> Sequence[float]:
        return [0.0] * len(RULES[self._rule(group)].slots)

    def _is_lazy(self, group: Group) -> bool:
        """Whether rows that a sparse gradient lacks are left alone."""
        return False

    def _grad_multiplier(self, group: Group) -> float:
        return 1.0

    def _rate_and_decay(self, group: Group, parameter: Tensor) -> tuple[float, float]:
        """A further multiplier of the parameter's rate, and its decoupled decay."""
        return 1.0, 0.0

    def _regularizer(self, group: Group) -> WeightDecayRegularizer | None:
        return self._option(group, "weight_decay")

    def _trusts(self, decay: float) -> bool:
        """Whether a parameter with this decay has its rate set by a trust ratio."""
        return False

    def _hyper(self, group: Group) -> Sequence[float | Tensor]:
        return [self._option(group, name) for name in self._hyper_names]

    def _only_gradients_move(self, group: Group) -> bool:
        """Whether no regulariser or clip would move a row that has no gradient."""
        clip = self._option(group, "grad_clip")
        if isinstance(clip, ClipGradByValue) and not clip.min <= 0 <= clip.max:
            return False
        decays = [getattr(each, "regularizer", None) for each in group.parameters]
        return self._regularizer(group) is None and not any(decays)

    # Options

    def _set_options(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, f"_{name}", self._checks[name](name, value))

    def _option(self, group: Group, name: str) -> Any:
        return group.options[name] if name in group.options else getattr(self, f"_{name}")

    # The plan

    def _plan(
        self,
        batch: Batch,
        norms: Tensor | None,
        inverse_scale: Tensor | None,
        holders: Sequence[Tensor] | None = None,
    ) -> dict[str, Any]:
        """The arguments of the second pass for one batch. A shard's state is its `holders`'."""
        group, parameters, grads, clip = batch
        rate, kept, passing = self._rate(parameters), None, None
        if clip is not None and clip._uses_norms:
            norms = ops.l2_norms(grads) if norms is None else norms
            factors = clip._factors(
                parameters, norms if inverse_scale is None else norms * inverse_scale
            )
            kept, passing = (factors, None) if clip._in_place else (None, factors)
        if inverse_scale is not None:
            kept = inverse_scale.expand([len(grads)]) if kept is None else kept * inverse_scale

        holders = parameters if holders is None else holders
        masters = [self._settle_master(each) for each in holders]
        states = [self._state_of(group, each) for each in holders]
        _, blueprints, slots, scales, counters, seeds = [*zip(*states, strict=True)] or [()] * 6
        return {
            "rule": self._rule(group),
            "weights": parameters,
            "grads": grads,
            "masters": [master_of(each) for each in holders],
            "slots": slots,
            "counters": counters,
            "settings": self._settings(group, parameters, clip),
            "formats": [*map(_formats, [each.moments for each in blueprints], masters)],
            "scales": scales,
            "seeds": seeds,
            "hyper": self._hyper(group),
            "rate": rate,
            "kept_factors": kept,
            "passing_factors": passing,
            "lazy": self._is_lazy(group),
        }

    def _settings(
        self, group: Group, parameters: Sequence[Tensor], clip: ClipGradBase | None
    ) -> list[Settings]:
        shared_regularizer, grad_multiplier = self._regularizer(group), self._grad_multiplier(group)
        settings = []
        for each in parameters:
            lowest, highest = _UNBOUNDED if clip is None else clip._bounds(each)
            regularizer = getattr(each, "regularizer", None) or shared_regularizer
            l1, l2 = (0.0, 0.0) if regularizer is None else regularizer._l1_and_l2()
            multiplier, decay = self._rate_and_decay(group, each)
            multiplier *= group.rate_multiplier(each)
            trusts = float(self._trusts(decay))
            fields = (lowest, highest, grad_multiplier, l1, l2, multiplier, decay, trusts)
            settings.append(Settings._make(fields))
        return settings

    # State

    def _settle_master(self, parameter: Tensor, makes_one: bool = False) -> str:
        """Brings a parameter's master into the format that its step uses, and names that."""
        if unwrap(parameter).dtype not in dtypes.HALF_TYPES:
            set_master(parameter, None)
            return "none"
        is_wanted = makes_one or self._multi_precision or wants_master(parameter)
        has_one = is_wanted or master_of(parameter) is not None
        format_ = self._storage.master_weights or ("float32" if has_one else "none")
        give_master(parameter, parameter.dtype, format_)
        return format_

    def _state_of(self, group: Group, parameter: Tensor) -> ParameterState:
        """The parameter's state, made on first use."""
        if (found := self._state.find(parameter)) is not None:
            return found
        if piece_of(parameter) is not None:
            raise RuntimeError(
                f"{parameter.name} is sharded, so only the optimizer that was given to "
                "group_sharded_parallel can train it"
            )
        return self._state.make(parameter, self._blueprint(group, parameter))

    def _blueprint(self, group: Group, parameter: Tensor) -> Blueprint:
        rule, is_lazy = RULES[self._rule(group)], self._is_lazy(group)
        if rule.has_trust_ratio and is_cut(parameter):
            raise NotImplementedError(
                f"{type(self).__name__} needs the norm of all of {parameter.name}, which is cut "
                "among tensor-parallel ranks"
            )
        moments = self._storage.moments_for(parameter, is_lazy)
        hyper = [float(each) for each in self._hyper(group)]
        # A parameter that was appended through `_param_groups` has none yet.
        position = self._positions.setdefault(parameter, len(self._positions))
        return Blueprint(
            self._rule(group),
            moments,
            is_lazy and parameter.ndim == 2,
            self._first_slot_values(group),
            rule.first_counters(hyper),
            first_seed(position) if self._storage.needs_seed(moments) else None,
            self._history_length,
        )
