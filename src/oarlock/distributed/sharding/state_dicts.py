"""A sharded optimizer's state dicts: one rank's own, and the whole one that they add up to.

A rank's has the usual keys for the parameters that it holds state for. Each tensor is a slice of
what an unsharded optimizer would have under that key.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from oarlock.core.access import unwrap
from oarlock.core.provenance import (
    forget_weights,
    mark_state,
    paths_in,
    provenance_of,
    set_provenance,
)
from oarlock.core.spread import is_cut, place_of, placed, placed_provenance, spreads_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.distributed import entries
from oarlock.distributed.entries import SHARD, Extent, KeyPath
from oarlock.distributed.objects import received_object, send_object
from oarlock.distributed.sharding.holdings import Holdings
from oarlock.nn.paths import paths_of
from oarlock.optimizer import Optimizer
from oarlock.optimizer.groups import Group
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.state import State
from oarlock.optimizer.state_dicts import write_state
from oarlock.optimizer.state_dicts.following import await_weights
from oarlock.optimizer.state_dicts.loading import matched, put_state, write_matched
from oarlock.optimizer.state_dicts.parts import array_places, rows_of
from oarlock.optimizer.state_dicts.renaming import present_names, renamed
from oarlock.optimizer.state_dicts.writing import FORMATS, MASTER_TABLES, SCHEDULER, has_state


def _narrowed(optimizer: Optimizer, groups: Sequence[Group]) -> Optimizer:
    """An optimizer of only these groups, on the same state."""
    twin = copy.copy(optimizer)
    twin._groups = list(groups)
    return twin


def _held_groups(holdings: Holdings) -> list[Group]:
    return [
        replace(each, parameters=[*holdings.holders(each.parameters).values()])
        for each in holdings.optimizer._groups
    ]


def own_state(holdings: Holdings) -> dict[str, Any]:
    """This rank's dict. It makes any state that no step has yet, for a checkpoint to load into."""
    optimizer = holdings.optimizer
    extents: dict[KeyPath, Extent] = {}
    for group in optimizer._groups:
        for parameter, holder in holdings.holders(group.parameters).items():
            if has_state(optimizer, holder):
                optimizer._settle_master(holder)
                extents |= _extents_of(holdings, replace(group, parameters=[holder]), parameter)
    paths = paths_of(optimizer._parameter_list)
    state = write_state(_narrowed(optimizer, _held_groups(holdings)), paths)
    forget_weights(optimizer._parameter_list)
    _describe_shapes(state, {x.name: place_of(x).shape for x in optimizer._parameter_list})
    # For a checkpoint to notice if the marker is dropped.
    for path, x in entries.leaves(state).items():
        if isinstance(x, Tensor) and path in extents and tuple(x.shape) != extents[path].shape:
            offsets, _ = placed(extents[path].offsets, extents[path].shape, spreads_of(x))
            set_provenance(x, provenance_of(x)._replace(offsets=offsets))
    return state | {SHARD: entries.marker(extents)}


def _extents_of(holdings: Holdings, alone: Group, parameter: Tensor) -> dict[KeyPath, Extent]:
    """Where the state of the group's one holder lies in its parameter's."""
    optimizer, (holder,) = holdings.optimizer, alone.parameters
    blueprint, position = optimizer._state_of(alone, holder).blueprint, optimizer._positions[holder]
    state = write_state(_narrowed(optimizer, [alone]), {})
    state.pop(SCHEDULER, None)
    if holder.shape == parameter.shape:
        return {path: Extent.of_whole(x, position) for path, x in entries.leaves(state).items()}
    shape, rows = tuple(parameter.shape), holdings.rows_of(parameter)
    plain = array_places("float32", False, shape, rows)
    of_slots = array_places(blueprint.moments, blueprint.by_rows, shape, rows)

    def extent(path: KeyPath, value: Any) -> Extent:
        is_plain = path[0] in MASTER_TABLES.values() or is_cut(holder)
        for offsets, own, whole in plain if is_plain else of_slots:
            if Extent.of_whole(value).shape == own:
                return Extent(position, offsets, whole)
        return Extent.of_whole(value, position)

    return {path: extent(path, value) for path, value in entries.leaves(state).items()}


def _describe_shapes(state: dict[str, Any], shapes: Mapping[str, Sequence[int]]) -> None:
    """The table of formats has each parameter's whole shape, but loading checks the holder's."""
    if FORMATS in state:
        table = state[FORMATS] = copy.deepcopy(state[FORMATS])
        for name, described in table["moments"].items():
            described["shape"] = list(shapes.get(name, described["shape"]))


def load(holdings: Holdings, state_dict: Mapping[str, Any]) -> None:
    """Takes this rank's own state, or a whole one."""
    if isinstance(state_dict, Mapping) and SHARD in state_dict:
        optimizer = holdings.optimizer
        names = present_names(paths_in(state_dict), paths_of(optimizer._parameter_list))
        own = own_state(holdings)
        flat = {renamed(at, names): x for at, x in entries.leaves(state_dict).items()}
        if not (_has_same_rows(state_dict, own, names) and _has_same_cuts(flat, own)):
            raise ValueError(
                "this is the state of another rank, world size, model or format: "
                "distributed.save_state_dict writes one that loads anywhere"
            )
        _load_own(holdings, entries.nested(flat))
    else:
        _load_whole(holdings, state_dict)


def _has_same_rows(
    saved: Mapping[str, Any], own: Mapping[str, Any], names: Mapping[str, str]
) -> bool:
    """With no `names` to go by, the parameters must be in the same positions too."""
    start = 1 if names else 0
    theirs = {renamed(at, names): x[start:] for at, x in entries.shards_in(saved)[()].items()}
    return theirs == {at: x[start:] for at, x in entries.shards_in(own)[()].items()}


def _has_same_cuts(saved: Mapping[KeyPath, Any], own: Mapping[str, Any]) -> bool:
    """Ranks that share layers hold the same rows, each of its own part of a weight."""
    return all(
        provenance_of(saved.get(at)).offsets in (None, placed_provenance(x).offsets)
        for at, x in entries.leaves(own).items()
    )


def _load_own(holdings: Holdings, state: dict[str, Any]) -> None:
    own = _narrowed(holdings.optimizer, _held_groups(holdings))
    if any(has_state(own, each) for each in own._parameter_list):
        _describe_shapes(state, {each.name: each.shape for each in own._parameter_list})
        put_state(own, state, by_name=True)
    elif SCHEDULER in state and isinstance(own._learning_rate, LRScheduler):
        own._learning_rate.set_state_dict(state[SCHEDULER])


def _load_whole(holdings: Holdings, state_dict: Mapping[str, Any]) -> None:
    """The names are matched as an unsharded optimizer would, and each holder takes its rows."""
    optimizer = holdings.optimizer
    whole = _narrowed(optimizer, optimizer._groups)
    whole._state = State()
    owners, loaded, has_moments = matched(whole, state_dict)
    own = {}
    for each, holder in holdings.holders([*owners.values()]).items():
        saved, shape = loaded[id(each)], tuple(each.shape)
        is_whole = holder.shape == each.shape
        own[id(holder)] = saved if is_whole else rows_of(saved, shape, holdings.rows_of(each))
    write_matched(_narrowed(optimizer, _held_groups(holdings)), own, has_moments, state_dict)
    await_weights(optimizer, owners, paths_in(state_dict))


def whole_state(holdings: Holdings) -> dict[str, Any] | None:
    """On the group's first rank, what an unsharded optimizer would give. Every rank must call."""
    group, own = holdings.group, own_state(holdings)
    if group.rank:
        flat = {k: x.cpu() if isinstance(x, Tensor) else x for k, x in entries.leaves(own).items()}
        send_object(entries.nested(flat) | {SHARD: own[SHARD]}, group.ranks[0], group)
        return None
    whole: dict[KeyPath, Any] = {}
    extents: dict[KeyPath, Extent] = {}
    for rank in group.ranks:
        part = own if rank == group.ranks[0] else received_object(rank, group)
        extents |= entries.extents_in(part)
        for path, value in entries.leaves(part).items():
            if not isinstance(value, Tensor):
                whole.setdefault(path, value)
                continue
            if path not in whole:
                whole[path] = wrap(unwrap(value).new_empty(extents[path].shape, device="cpu"))
            unwrap(whole[path])[extents[path].slices(value.shape)] = unwrap(value)
    state = entries.nested({path: whole[path] for path in entries.in_order(extents)})
    mark_state(state, paths_of(holdings.optimizer._parameter_list))
    return state
