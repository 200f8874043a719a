"""Optimizer state under Paddle's keys, and its way back to the right parameters.

A key is `<parameter>[_fp32_master_<n>]_<slot>_<n>`. Paddle counts each n across the process; we
write 0, which a new Paddle process expects, and read any.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.core import dtypes
from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.kernels.rules import RULES, Rule
from oarlock.ops.conversion import host_tensor
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.state import (
    ParameterState,
    first_counters,
    key_stem,
    make_master,
    state_dtype,
)

if TYPE_CHECKING:
    from oarlock.optimizer.optimizer import Optimizer

_MASTERS, _SCHEDULER = "master_weights", "LR_Scheduler"
_NAME_TABLE = "StructuredToParameterName@@"


def write_state(optimizer: Optimizer) -> dict[str, Any]:
    result: dict[str, Any] = {}
    masters, names = {}, set()
    for group in optimizer._groups if optimizer._state else ():
        rule, hyper = RULES[optimizer._rule(group)], optimizer._hyper(group)
        # Parameters that have had no gradient yet are included, so that positions stay meaningful.
        for parameter in filter(lambda each: _has_state(optimizer, each), group.parameters):
            if parameter.name in names:
                raise ValueError(f"two parameters are named {parameter.name}, so cannot be saved")
            names.add(parameter.name)
            if (master := optimizer._master_of(parameter)) is not None:
                masters[parameter.name] = master
            state = optimizer._state.of(parameter, rule, hyper)
            for slot, tensor in zip(_names(rule), state.slots + state.counters, strict=True):
                result[f"{key_stem(parameter)}_{slot}_0"] = tensor
    if masters:
        result[_MASTERS] = masters
    if isinstance(optimizer._learning_rate, LRScheduler):
        result[_SCHEDULER] = optimizer._learning_rate.state_dict()
    return result


def read_state(optimizer: Optimizer, state_dict: Mapping[str, Any]) -> None:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"an optimizer's state must be a dict, got {type(state_dict).__name__}")
    if not optimizer._groups:
        raise ValueError("the optimizer has no parameters yet: call minimize first")
    rule = RULES[optimizer._rule(optimizer._groups[0])]
    saved = _slots_by_name(state_dict, rule, type(optimizer).__name__)
    saved_masters = state_dict.get(_MASTERS, {})
    if _names(rule) and not saved:
        if optimizer._state:
            raise ValueError("the state dict has no moments to replace the optimizer's with")
        warn("the state dict has no moments, so the optimizer starts afresh")

    owners = _match(optimizer, list(saved or saved_masters))
    states = [_state(owners[name], name, slots, rule) for name, slots in saved.items()]
    if strays := [name for name in saved_masters if name not in owners]:
        raise ValueError(f"the state dict has master weights but no moments for {strays}")
    masters = [
        (owners[name], _copy(value, f"the master weight of {name}", owners[name], dtypes.float32))
        for name, value in saved_masters.items()
    ]

    # Nothing has changed so far, and the scheduler checks its own state before taking it.
    if isinstance(optimizer._learning_rate, LRScheduler):
        if _SCHEDULER not in state_dict:
            warn("the state dict has no LR_Scheduler, so the schedule stays where it is")
        else:
            optimizer._learning_rate.set_state_dict(state_dict[_SCHEDULER])
    elif _SCHEDULER in state_dict:
        warn("the state dict has an LR_Scheduler, but this optimizer's rate is a constant")
    _restore(optimizer, states, masters)


def _restore(
    optimizer: Optimizer, states: list[ParameterState], masters: list[tuple[Tensor, Tensor]]
) -> None:
    """Writes into the live state, which a recorded program may refer to."""
    for owner, master in masters:
        (make_master(owner) if owner._master is None else owner._master).set_value(master)
    loaded = {id(each.parameter): each.slots + each.counters for each in states}
    for group in optimizer._groups:
        rule, hyper = RULES[optimizer._rule(group)], optimizer._hyper(group)
        for parameter in group.parameters:
            values: Any = loaded.get(id(parameter))
            if values is None and (
                parameter in optimizer._state or (masters and not parameter.stop_gradient)
            ):
                values = [np.zeros(parameter.shape)] * len(rule.slots)
                values += [[each] for each in first_counters(rule, hyper)]
            if values is not None:
                state = optimizer._state.of(parameter, rule, hyper)
                for tensor, value in zip(state.slots + state.counters, values, strict=True):
                    tensor.set_value(value)


def _names(rule: Rule) -> tuple[str, ...]:
    return rule.slots + rule.counters


def _has_state(optimizer: Optimizer, parameter: Tensor) -> bool:
    return not parameter.stop_gradient or parameter in optimizer._state


def _slots_by_name(
    state_dict: Mapping[str, Any], rule: Rule, optimizer_name: str
) -> dict[str, dict[str, Any]]:
    """{saved parameter name: {slot: value}}, in the order that the names first appear."""
    pattern = re.compile(rf"(.+?)(?:_fp32_master_\d+)?_({'|'.join(_names(rule))})_\d+")
    saved: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in state_dict.items():
        if key in (_MASTERS, _SCHEDULER, _NAME_TABLE):
            continue
        match = pattern.fullmatch(str(key)) if _names(rule) else None
        if match is None:
            raise ValueError(f"the key {key!r} is not part of {optimizer_name}'s state")
        saved[match[1]][match[2]] = value
    return saved


def _match(optimizer: Optimizer, names: Sequence[str]) -> dict[str, Tensor]:
    """The parameter that each saved name stands for."""
    by_name = {each.name: each for each in optimizer._parameter_list}
    expected = [each for each in optimizer._parameter_list if _has_state(optimizer, each)]
    if all(name in by_name for name in names):
        fresh = [each.name for each in expected if each.name not in set(names)]
        if names and fresh and _names(RULES[optimizer._rule(optimizer._groups[0])]):
            warn(f"the state dict has nothing for {fresh}, which start afresh")
        return {name: by_name[name] for name in names}
    for candidates in (expected, optimizer._parameter_list):
        if len(names) == len(candidates):
            return dict(zip(names, candidates, strict=True))
    unknown = [name for name in names if name not in by_name]
    raise ValueError(
        f"the state dict is for {len(names)} parameters, this optimizer trains {len(expected)}, "
        f"and none of them is named {unknown[0]}"
    )


def _state(owner: Tensor, name: str, saved: Mapping[str, Any], rule: Rule) -> ParameterState:
    if missing := [slot for slot in _names(rule) if slot not in saved]:
        raise ValueError(f"the state dict lacks {missing} for {name}")
    dtype = state_dtype(owner)
    return ParameterState(
        owner,
        [_copy(saved[slot], f"{slot} of {name}", owner, dtype) for slot in rule.slots],
        [_copy(saved[slot], f"{slot} of {name}", owner, dtype, [1]) for slot in rule.counters],
    )


def _copy(
    value: Any, what: str, owner: Tensor, dtype: dtypes.dtype, shape: list[int] | None = None
) -> Tensor:
    tensor, shape = host_tensor(value, place=owner.place), shape or list(owner.shape)
    if tensor.shape != shape or not tensor.dtype.is_floating_point:
        raise ValueError(
            f"{what} is {tensor.dtype} of shape {list(tensor.shape)}, "
            f"but {owner.name} needs floats of shape {shape}"
        )
    return host_tensor(tensor, dtype)
