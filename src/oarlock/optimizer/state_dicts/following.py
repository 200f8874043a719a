"""Keeps loaded state with its layers when the weights, which may show more, are loaded second."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from oarlock.core.access import master_of, read_contents
from oarlock.core.provenance import AWAITING_WEIGHTS, Paths, paths_in
from oarlock.core.storage_scale import UNSCALED
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.torch_private import version
from oarlock.kernels.moment_formats import Stored
from oarlock.optimizer.state_dicts.accumulators import own_tables, own_writes
from oarlock.optimizer.state_dicts.loading import put_state, restore_all
from oarlock.optimizer.state_dicts.matching import Owners, known_owners
from oarlock.optimizer.state_dicts.reading import Checked

if TYPE_CHECKING:
    from oarlock.optimizer.optimizer import Optimizer


def load_state(optimizer: Optimizer, state_dict: Mapping[str, Any]) -> None:
    """Gives each parameter its state, and looks again if weights are loaded before a step."""
    writes, owners = own_writes(optimizer, state_dict)
    rest = {key: x for key, x in state_dict.items() if key not in writes} if writes else state_dict
    owners |= put_state(optimizer, rest)
    for key, each in writes.items():
        each.set_value(state_dict[key])
    await_weights(optimizer, owners, paths_in(state_dict))


def await_weights(optimizer: Optimizer, owners: Owners, paths: Paths | None) -> None:
    """`owners` are the parameters that each saved name's state has just gone to."""
    untouched = _versions(optimizer)

    def look_again(optimizer: Optimizer) -> None:
        if _versions(optimizer) != untouched:  # It has been trained with, so it belongs here now.
            del AWAITING_WEIGHTS[optimizer]
            return
        known = known_owners(list(owners), paths, optimizer._parameter_list)
        fitting = [name for name, each in known.items() if each.shape == owners[name].shape]
        if len(fitting) == len(owners) and any(known[x] is not owners[x] for x in owners):
            del AWAITING_WEIGHTS[optimizer]
            _move(optimizer, owners, known)
            await_weights(optimizer, known, paths)

    AWAITING_WEIGHTS[optimizer] = look_again


def _versions(optimizer: Optimizer) -> list[int]:
    """What a step changes. Loading weights writes to masters too, so those are the last resort."""
    tensors = [tensor for state in optimizer._state for tensor in state.tensors()]
    tensors += [each for table in own_tables(optimizer).values() for each in table.values()]
    holders = [each.parameter for each in optimizer._state]
    tensors = tensors or [master_of(each) for each in holders if master_of(each) is not None]
    try:
        return [version(read_contents(each)) for each in tensors]
    except RuntimeError:  # A static graph's state is in another scope.
        return []


def _move(optimizer: Optimizer, owners: Owners, known: Owners) -> None:
    if optimizer._shards is not None:
        raise RuntimeError(
            "these weights show that the optimizer's state went to the wrong layers, and each rank "
            "has kept only its rows: load the weights, and then that"
        )
    moved = {id(each): _held_for(optimizer, owners[name]) for name, each in known.items()}
    has_moments = any(each.slots or each.seed is not None for each in moved.values())
    restore_all(optimizer, moved, has_moments)
    for table in own_tables(optimizer).values():
        ends = [(table.get(known[x].name), table.get(owners[x].name)) for x in owners]
        for target, values in [(a, _copied(b)) for a, b in ends if a is not None and b is not None]:
            target.set_value(wrap(values))


def _held_for(optimizer: Optimizer, parameter: Tensor) -> Checked:
    """A copy of the parameter's live state."""
    master, state = _copied(master_of(parameter)), optimizer._state.find(parameter)
    if state is None:
        return Checked("float32", [], [], None, master)
    scales = [*map(_copied, state.scales)] or [torch.tensor([UNSCALED])] * len(state.slots)
    slots = [*map(Stored, map(_copied, state.slots), scales)]
    counters = [*map(_copied, state.counters)]
    return Checked(state.blueprint.moments, slots, counters, _copied(state.seed), master)


def _copied(tensor: Tensor | None) -> Any:
    return None if tensor is None else read_contents(tensor).detach().clone()
