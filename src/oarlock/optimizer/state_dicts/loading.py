"""Puts saved state into an optimizer, in whatever formats that optimizer uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from oarlock import ops
from oarlock.core.access import master_of, read_contents, set_master, unwrap
from oarlock.core.dispatch import running_in
from oarlock.core.errors import warn
from oarlock.core.mode import EAGER
from oarlock.core.provenance import paths_in
from oarlock.core.spread import check_own_part
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Value
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Blocks, Stored
from oarlock.kernels.noise import NO_NOISE
from oarlock.kernels.rules import RULES, Rule
from oarlock.kernels.slots import decoded, encoded, noise_for
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.masters import HALVES, encoded_master, format_of
from oarlock.optimizer.state import ParameterState
from oarlock.optimizer.state_dicts.matching import Owners, owners_of
from oarlock.optimizer.state_dicts.parts import checked_part
from oarlock.optimizer.state_dicts.reading import Checked, taken_apart
from oarlock.optimizer.state_dicts.writing import SCHEDULER, has_state

if TYPE_CHECKING:
    from oarlock.optimizer.optimizer import Optimizer


def put_state(optimizer: Optimizer, state_dict: Mapping[str, Any], by_name: bool = False) -> Owners:
    """Checks all of `state_dict` first, and only then writes it into the live state.

    With `by_name`, its names are known to be the present ones, and its parts this rank's.
    """
    owners, loaded, has_moments = matched(optimizer, state_dict, by_name)
    write_matched(optimizer, loaded, has_moments, state_dict)
    return owners


def matched(
    optimizer: Optimizer, state_dict: Mapping[str, Any], by_name: bool = False
) -> tuple[Owners, dict[int, Checked], bool]:
    """Whose each saved name is, the state by each owner's id, and whether it has moments."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"an optimizer's state must be a dict, got {type(state_dict).__name__}")
    if not optimizer._groups:
        raise ValueError("the optimizer has no parameters yet: call minimize first")
    rule = _rule_of(optimizer)
    saved = taken_apart(state_dict, rule, type(optimizer).__name__)
    has_moments = any(each.parts for each in saved.values())
    if rule.slots and not has_moments:
        if optimizer._state:
            raise ValueError("the state dict has no moments to replace the optimizer's with")
        if not saved:
            warn("the state dict has no moments, so the optimizer starts afresh")
    expected = [each for each in optimizer._parameter_list if has_state(optimizer, each)]
    if by_name:
        owners = {each.name: each for each in optimizer._parameter_list if each.name in saved}
    else:
        shapes = {name: each.owners_shape(rule) for name, each in saved.items()}
        owners = owners_of(shapes, paths_in(state_dict), optimizer._parameter_list, expected)
        for name, each in saved.items():
            for value in (each.master, *each.parts.values()):
                check_own_part(owners[name], value)
    loaded = {
        id(owners[name]): checked_part(each, owners[name], rule, optimizer._history_length)
        for name, each in saved.items()
    }
    if (fresh := [x.name for x in expected if id(x) not in loaded]) and has_moments and rule.slots:
        warn(f"the state dict has nothing for {fresh}, which start afresh")
    return owners, loaded, has_moments


def write_matched(
    optimizer: Optimizer,
    loaded: Mapping[int, Checked],
    has_moments: bool,
    state_dict: Mapping[str, Any],
) -> None:
    members = [(group, each) for group in optimizer._groups for each in group.parameters]
    for group, parameter in members if has_moments else ():
        # These may refuse, and must before any change.
        optimizer._blueprint(group, parameter)
        if id(parameter) in loaded and _needs_weight(optimizer, loaded[id(parameter)].master):
            read_contents(parameter)
    _unalias(optimizer, loaded)

    # Nothing has changed so far, and the scheduler checks its own state before taking it.
    _restore_schedule(optimizer._learning_rate, state_dict)
    restore_all(optimizer, loaded, has_moments)


def restore_all(optimizer: Optimizer, loaded: Mapping[int, Checked], has_moments: bool) -> None:
    """`loaded` is by the id of each parameter. The others start afresh."""
    for group in optimizer._groups:
        for parameter in group.parameters:
            values = loaded.get(id(parameter))
            if values is not None and values.master is not None:
                _restore_master(optimizer, parameter, wrap(values.master))
            values = values if has_moments else None
            if values is not None or optimizer._state.find(parameter) is not None:
                _restore(optimizer._state_of(group, parameter), values)


def _rule_of(optimizer: Optimizer) -> Rule:
    if not optimizer._has_rule() or (optimizer._own_accumulators and not optimizer._state):
        return RULES["sgd"]  # A subclass with a step of its own, whose state is not ours.
    return RULES[optimizer._rule(optimizer._groups[0])]


def _needs_weight(optimizer: Optimizer, master: torch.Tensor | None) -> bool:
    """Whether converting a saved master takes the weight that goes with it."""
    is_residual = master is not None and master.dtype is torch.int8
    return is_residual and optimizer._storage.master_weights in (None, "float32")


def _unalias(optimizer: Optimizer, loaded: Mapping[int, Checked]) -> None:
    """Copies what is another parameter's live state, as it may be overwritten before it is read."""
    holders = {
        unwrap(tensor).untyped_storage(): id(state.parameter)
        for state in optimizer._state
        for tensor in (*state.tensors(), master_of(state.parameter))
        if tensor is not None
    }
    for owner, values in loaded.items():

        def own(data: Any, owner: int = owner) -> Any:
            is_safe = data is None or holders.get(data.untyped_storage(), owner) == owner
            return data if is_safe else data.clone()

        values.slots = [Stored(*map(own, each)) for each in values.slots]
        values.counters = list(map(own, values.counters))
        values.seed, values.master = own(values.seed), own(values.master)


def _restore_schedule(rate: float | LRScheduler, state_dict: Mapping[str, Any]) -> None:
    if not isinstance(rate, LRScheduler):
        if SCHEDULER in state_dict:
            warn("the state dict has an LR_Scheduler, but this optimizer's rate is a constant")
    elif SCHEDULER in state_dict:
        rate.set_state_dict(state_dict[SCHEDULER])
    else:
        warn("the state dict has no LR_Scheduler, so the schedule stays where it is")


def _restore_master(optimizer: Optimizer, parameter: Tensor, saved: Tensor) -> None:
    """The weight that goes with `saved` may be loaded later, and be made half later still."""
    wanted = optimizer._storage.master_weights or "float32"
    if wanted == "stochastic":
        return
    is_half = parameter.dtype in HALVES
    needs_weight = not is_half or _needs_weight(optimizer, unwrap(saved))
    if needs_weight and not isinstance(parameter, Value):
        # The next step converts it.
        kept = unwrap(saved) if format_of(saved) == "residual" else unwrap(saved).float()
        set_master(parameter, wrap(kept.to(unwrap(parameter).device, copy=True)))
    elif is_half:
        optimizer._settle_master(parameter, makes_one=True)
        with running_in(EAGER):
            if format_of(saved) == "residual" != wanted:
                saved = ops.refined_weight(Tensor(parameter), saved.to(parameter.place))
            elif format_of(saved) != wanted:
                saved = encoded_master(saved, parameter.dtype, wanted)
        assert master_of(parameter) is not None
        master_of(parameter).set_value(saved)


def _restore(state: ParameterState, saved: Checked | None) -> None:
    """Writes into the live state, which a recorded program may refer to."""
    blueprint, shape = state.blueprint, tuple(state.parameter.shape)
    seed = torch.tensor([blueprint.first_seed or 0], dtype=torch.int32, device="cpu")
    if saved is None:
        shapes = blueprint.rule.slot_shapes(shape, blueprint.history_length).values()
        firsts = [
            torch.full(sizes, value, dtype=torch.float64, device="cpu")
            for sizes, value in zip(shapes, blueprint.first_slot_values, strict=True)
        ]
        counters = torch.tensor(blueprint.first_counters, dtype=torch.float64, device="cpu")
        slots = [Stored(each, torch.ones(1, device="cpu")) for each in firsts]
        saved = Checked("float32", slots, list(counters[:, None]), None, None)
    seed = seed if saved.seed is None else saved.seed
    stored = _converted(state, saved, seed) if state.slots else []
    writes = [
        *zip(state.slots, (each.values for each in stored), strict=True),
        *zip(state.scales, (each.scale for each in stored if state.scales), strict=True),
        *zip(state.counters, saved.counters, strict=True),
        *([] if state.seed is None else [(state.seed, seed)]),
    ]
    for tensor, value in writes:
        tensor.set_value(wrap(value.reshape(tensor.shape)))


def _converted(state: ParameterState, saved: Checked, seed: torch.Tensor) -> Sequence[Stored]:
    blueprint, first = state.blueprint, saved.slots[0].values
    source, target = MOMENT_FORMATS[saved.moments], MOMENT_FORMATS[blueprint.moments]
    array = blueprint.arrays(state.parameter)[0]
    if isinstance(source, Blocks):
        is_same = source is target and first.shape == array.shape
    else:
        source = MOMENT_FORMATS["float16"]  # It reads any floats, scaled or not.
        is_same = all(
            values.dtype is array.dtype and (target is source or scale <= 0)
            for values, scale in saved.slots
        )
    if is_same or blueprint.rule.histories:  # A history is never narrow.
        return saved.slots
    on_one_device = [Stored(values, scale.to(values.device)) for values, scale in saved.slots]
    slots = decoded(source, blueprint.rule, on_one_device, state.parameter.shape)
    noise = noise_for(slots[0], seed.to(first.device)) if target.needs_noise else NO_NOISE
    return encoded(target, blueprint.rule, slots, noise, array.shape)
