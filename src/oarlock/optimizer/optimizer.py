"""What every optimizer shares: groups, the rate, clipping, regularisers and the two-pass step."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.access import (
    master_of,
    piece_of,
    set_master,
    store_gradient,
    unwrap,
    wants_master,
)
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.errors import checked_number
from oarlock.core.interrupts import Uninterrupted
from oarlock.core.places import torch_device
from oarlock.core.sizes import could_match
from oarlock.core.spread import is_cut
from oarlock.core.tensor import Tensor, wrap
from oarlock.kernels.noise import first_seed
from oarlock.kernels.rules import RULES, Settings
from oarlock.kernels.step import Formats
from oarlock.nn.clip import ClipGradBase, ClipGradByValue
from oarlock.nn.lazy import initialize_together
from oarlock.ops.fills import fill_tensor
from oarlock.optimizer.batches import Batch, can_fuse, clipped
from oarlock.optimizer.checks import Check, as_clip, as_regularizer, finite
from oarlock.optimizer.group_views import GroupView, GroupViews
from oarlock.optimizer.groups import Group, Parameters, read_groups
from oarlock.optimizer.hooks import Hooks
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.masters import HALVES, give_master
from oarlock.optimizer.memory import MemoryReport, memory_report
from oarlock.optimizer.state import Blueprint, ParameterState, State
from oarlock.optimizer.state_dicts import load_state, write_state
from oarlock.optimizer.storage import Storage, checked_masters
from oarlock.regularizer import WeightDecayRegularizer

_formats = functools.cache(Formats)
_UNBOUNDED = (-math.inf, math.inf)


class Optimizer(Hooks):
    """The base of the optimizers. A step clips, then regularises, then updates.

    `parameters` may be a list of groups: dicts with `params`, and any of `learning_rate` (a
    multiplier of the optimizer's), `weight_decay`, `grad_clip` and the rule's own options.

    `master_weights` says what stands behind each half weight: a `'float32'` copy, an 8-bit
    `'residual'`, or nothing but `'stochastic'` rounding. By default it is a float32 copy if
    `decorate` or `multi_precision` asks for one.
    """

    # The options that a group may override. The optimizer's own value of each is `self._<option>`.
    _checks: ClassVar[Mapping[str, Check]] = {
        "learning_rate": finite,
        "weight_decay": as_regularizer,
        "grad_clip": as_clip,
    }
    _hyper_names: ClassVar[tuple[str, ...]] = ()
    # For `jit`, which records again when any other attribute changes.
    _CACHES, _READ_EACH_RUN = ("_state", "_rate_cache", "_positions"), ("_learning_rate",)
    _multi_precision = False
    _history_length = 1  # How many values each of the rule's `histories` holds.
    _can_be_sharded = True
    _storage = Storage()
    _grad_clip: Any
    _weight_decay: Any

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        Hooks.__init__(self)
        self._storage = replace(self._storage, master_weights=checked_masters(master_weights))
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = finite("learning_rate", learning_rate)
        self._learning_rate = learning_rate
        self._set_options(weight_decay=weight_decay, grad_clip=grad_clip)
        self._groups: list[Group] = []
        self._positions: dict[Tensor, int] = {}
        # A static graph lists its own parameters, and is asked for them by `minimize`.
        if parameters is not None or active_mode().all_parameters() is None:
            self._take(parameters)
        self._state = State()
        # Set by `distributed.sharding`. It takes over the second pass, and the state dicts.
        self._shards: Any = None
        self._rate_cache: tuple[object, Tensor] | None = None

    def _take(self, parameters: Parameters | None) -> None:
        groups = read_groups(parameters, self._checks, self._groups)
        for group in groups:
            self._storage.moments_for(None, self._is_lazy(group))  # To refuse early.
        self._groups = groups
        self._positions = {each: index for index, each in enumerate(self._parameter_list)}
        initialize_together(self._parameter_list)
        # Float32 masters that are not wanted would add to the first step's peak.
        for each in self._parameter_list:
            if (
                self._storage.master_weights
                and each.dtype in HALVES
                and master_of(each) is not None
            ):
                self._settle_master(each)

    @property
    def _parameter_list(self) -> tuple[Tensor, ...]:
        """Paddle code reads this. It is read-only, as a change to it would have no effect."""
        return tuple(each for group in self._groups for each in group.parameters)

    @property
    def _param_groups(self) -> list[Any]:
        """As in Paddle: a dict for each group, or the parameters if they came as a plain list."""
        if self._groups and self._groups[0].entries is None:
            return self._groups[0].parameters
        names = [each for each in self._checks if each != "learning_rate"]
        defaults = {name: getattr(self, f"_{name}") for name in names}
        views = [GroupView(each, defaults, self._checks) for each in self._groups]
        return GroupViews(views, self._add_param_group)

    def _add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self._shards is not None:
            raise RuntimeError("add every parameter group before the optimizer is sharded")
        self._take([param_group])

    @property
    def regularization(self) -> Any:
        """The `weight_decay` that the optimizer was given."""
        return self._weight_decay

    @regularization.setter
    def regularization(self, value: Any) -> None:
        self._set_options(weight_decay=value)

    # What a subclass defines

    def _rule(self, group: Group) -> str:
        """The key in `kernels.rules.RULES`."""
        raise NotImplementedError(f"{type(self).__name__} has no update rule")

    def _has_rule(self) -> bool:
        """False for a subclass whose update is all its own."""
        return type(self)._rule is not Optimizer._rule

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

    def _set_options(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, f"_{name}", self._checks[name](name, value))

    def _option(self, group: Group, name: str) -> Any:
        return group.options[name] if name in group.options else getattr(self, f"_{name}")

    # The rate

    def get_lr(self) -> float:
        """The rate that the next step uses."""
        active_mode().frozen("reading the learning rate")
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        """Changes a constant rate."""
        active_mode().frozen("setting the learning rate")
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr cannot override a scheduler; use set_lr_scheduler")
        self._learning_rate = finite("learning_rate", value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Replaces the constant rate, or the present schedule, from the next step on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"scheduler must be an LRScheduler, got {scheduler!r}")
        self._learning_rate = scheduler

    def _rate(self, parameters: Sequence[Tensor]) -> Tensor:
        is_double = dtypes.float64 in [each.dtype for each in parameters]
        dtype = torch.float64 if is_double else torch.float32
        read = functools.partial(self._present_rate, dtype, torch_device(parameters[0].place))
        return active_mode().reading("learning_rate", read)

    def _present_rate(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        key = self.get_lr(), dtype, device
        if self._rate_cache is None or self._rate_cache[0] != key:
            rate = checked_number("the learning rate", float(key[0]))
            self._rate_cache = key, wrap(fill_tensor(rate, dtype, device))
        return self._rate_cache[1]

    # The step

    def step(self) -> None:
        """Updates every trainable parameter that has a gradient."""
        self._update(self._batches())

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Zeroes the gradients. Without `set_to_zero`, unused parameters then stop moving."""
        for group in self._groups:
            for parameter in group.parameters:
                parameter.clear_gradient(set_to_zero)

    def clear_gradients(self) -> None:
        """An older name for `clear_grad`."""
        self.clear_grad()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad` in PyTorch's spelling, whose default drops the gradients."""
        self.clear_grad(not set_to_none)

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> list[tuple[Tensor, Tensor]]:
        """The (parameter, gradient) pairs for a step on `loss`.

        In a static graph this records the backward pass. Eagerly, as in Paddle, it only collects
        what an earlier `loss.backward()` left.
        """
        if not isinstance(loss, Tensor):
            raise TypeError(f"loss must be a Tensor, got {type(loss).__name__}")
        mode, left_out = active_mode(), list(no_grad_set or ())
        with mode.resuming(loss, startup_program):
            if not self._groups:
                self._take(mode.all_parameters())
            chosen: Sequence[Tensor] = (
                self._parameter_list if parameters is None else self._find(parameters)
            )
            frozen = {id(each) for each in self._find(left_out, strict=False)}
            chosen = [each for each in chosen if not each.stop_gradient and id(each) not in frozen]
            blocked = [each for each in left_out if isinstance(each, Tensor)]
            return _usable(chosen, mode.gradients(loss, chosen, blocked))

    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """A step with these gradients in place of the parameters' own: at most one for each."""
        pairs = self._checked_pairs(params_grads)
        if not pairs:
            return []
        with active_mode().resuming(pairs[0][1]) as recorded:
            self._update(self._batches(pairs))
        return recorded

    def _checked_pairs(
        self, params_grads: Iterable[tuple[Tensor, Tensor | None]]
    ) -> list[tuple[Tensor, Tensor]]:
        pairs = [(parameter, grad) for parameter, grad in params_grads if grad is not None]
        given: dict[int, Tensor] = {}
        for parameter, grad in pairs:
            if given.setdefault(id(parameter), grad) is not grad:
                raise ValueError(f"{parameter.name} is given two gradients: add them up first")
            own = parameter if (piece := piece_of(parameter)) is None else piece.part
            if not could_match(grad.shape, own.shape):
                raise ValueError(
                    f"{parameter.name} has shape {list(own.shape)}, "
                    f"but its gradient has shape {list(grad.shape)}"
                )
        if not self._groups:
            self._take([parameter for parameter, _ in pairs])
        self._find([parameter for parameter, _ in pairs])
        return pairs

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`backward`, then `apply_gradients`. Returns the recorded ops, if any, and the pairs."""
        pairs = self.backward(loss, startup_program, parameters, no_grad_set)
        with active_mode().resuming(loss, startup_program):
            return self.apply_gradients(pairs), pairs

    def _find(self, wanted: Iterable[Tensor | str], strict: bool = True) -> list[Tensor]:
        """This optimizer's parameters, given as themselves or by name. Each comes once."""
        own: dict[int | str, Tensor] = {id(each): each for each in self._parameter_list}
        own |= {each.name: each for each in self._parameter_list}
        found: dict[int, Tensor] = {}
        for each in wanted:
            parameter = own.get(each if isinstance(each, str) else id(each))
            if parameter is not None:
                found[id(parameter)] = parameter
            elif strict:
                name = each if isinstance(each, str) else each.name
                raise ValueError(f"{name} is not one of this optimizer's parameters")
        return list(found.values())

    def _batches(self, pairs: Sequence[tuple[Tensor, Tensor]] | None = None) -> list[Batch]:
        """The given gradients by group, or else the parameters' own."""
        given = None if pairs is None else {id(parameter): grad for parameter, grad in pairs}
        batches = []
        for group in self._groups:
            if given is None:
                trained = [each for each in group.parameters if not each.stop_gradient]
                members = _usable(trained, [each.grad for each in trained])
            else:
                members = [(p, _merged(given[id(p)])) for p in group.parameters if id(p) in given]
            if members:
                parameters, grads = zip(*members, strict=True)
                batches.append(Batch(group, parameters, grads, self._option(group, "grad_clip")))
        return batches

    def _update(
        self,
        batches: Sequence[Batch],
        norms: Sequence[Tensor] | None = None,
        inverse_scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        """Both passes. A scaler, which has made the first, gives each batch's `norms`.

        `inverse_scale` is only for batches that `can_fuse`.
        """
        with Uninterrupted(), casting(None):
            if self._is_hooked():
                self._hooked_update(batches, inverse_scale, skip)
                return
            if not can_fuse(batches):
                batches = clipped(batches)
            if self._shards is not None:
                self._shards.update(batches, norms, inverse_scale, skip)
                return
            # Everything that can fail comes before the first change to a weight.
            calls = [
                self._plan(batch, None if norms is None else norms[index], inverse_scale)
                for index, batch in enumerate(batches)
            ]
            for call in calls:
                self._run(call, skip)

    def _run(self, call: dict[str, Any], skip: Tensor | None) -> None:
        ops.optimizer_step_(**call, skip=skip)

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

    def memory_report(self) -> MemoryReport:
        """The bytes held now for weights, gradients, masters and moments: a dict that prints as a
        table. Cleared gradients hold none, so ask between `step` and `clear_grad`."""
        return memory_report(self._parameter_list, self._state)

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """The live moments and master weights, and the scheduler's state, under Paddle's keys."""
        active_mode().frozen("saving an optimizer's state")
        state = write_state(self) if self._shards is None else self._shards.state_dict()
        state.update(self._own_entries())
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies in a state dict. If it does not fit, says why and changes nothing.

        State follows its layer, in whatever order the layers were built. It is converted to this
        optimizer's formats.
        """
        active_mode().frozen("loading an optimizer's state")
        if self._shards is not None:
            self._shards.set_state_dict(state_dict)
        elif self._is_hooked() or self._own_accumulators:
            self._set_hooked_state(state_dict)
        else:
            load_state(self, state_dict)

    load_state_dict = set_state_dict


def _merged(grad: Tensor) -> Tensor:
    return ops.merge_selected_rows(grad) if grad.is_selected_rows() else grad


def _usable(
    parameters: Sequence[Tensor], grads: Sequence[Tensor | None]
) -> list[tuple[Tensor, Tensor]]:
    """The pairs that have a gradient. A sparse one is replaced by its merged form."""
    pairs = []
    for parameter, grad in zip(parameters, grads, strict=True):
        if grad is not None:
            if grad.is_selected_rows():
                grad = ops.merge_selected_rows(grad)
                store_gradient(parameter, grad)
            pairs.append((parameter, grad))
    return pairs
