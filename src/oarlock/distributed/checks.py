"""What the collectives, the checkpoints and `DataParallel` check before ranks exchange data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oarlock.core.dispatch import active_mode
from oarlock.core.processes import Group, group_with
from oarlock.core.spread import spreads_of
from oarlock.core.tensor import Tensor


def require_eager(what: str) -> None:
    """For an exchange that is not an op, and so would happen once, while recording."""
    mode = active_mode()
    mode.frozen(what)
    if mode.is_recording:
        raise NotImplementedError(
            f"{what} cannot be part of a static graph: all_reduce, all_gather and broadcast can"
        )


def refuse_static_training() -> None:
    """Nothing would average a static graph's gradients, so the ranks would train apart."""
    if active_mode().is_recording:
        raise NotImplementedError(
            "a static graph cannot be trained by several processes: use jit.to_static"
        )


def require_replicas(parameters: Iterable[Tensor], group: Group) -> None:
    """Ranks that have different parts of a weight must not average its gradient."""
    for each in parameters:
        cutters = (group_with(x.group).ranks for x in spreads_of(each) if x.axis is not None)
        if shared := next((x for x in cutters if len(set(x) & set(group.ranks)) > 1), None):
            raise ValueError(
                f"{each.name} is cut among the ranks {shared}, so those of {group.ranks} are no "
                "replicas: use fleet.distributed_model, or pass one of fleet's groups"
            )


def position_of(name: str, rank: Any, group: Group) -> int:
    """The place in `group` of a global rank, which is the argument `name`."""
    if isinstance(rank, bool) or rank not in group.ranks:
        raise ValueError(f"{name} must be one of the group's ranks {group.ranks}, got {rank!r}")
    return group.ranks.index(rank)


def checked_peer(name: str, rank: Any, group: Group) -> int:
    """The global rank of another member of `group`."""
    if position_of(name, rank, group) == group.rank:
        raise ValueError(f"{name} must be another rank than this one, which is {rank}")
    return int(rank)


def checked_list(name: str, value: Any, length: int | None = None) -> list[Any]:
    """A real list, since results are put into it. `length` is a number of ranks."""
    if not isinstance(value, list):
        raise TypeError(f"{name} must be a list, got {type(value).__name__}")
    if length is not None and len(value) != length:
        raise ValueError(f"{name} needs an item for each of {length} ranks, but has {len(value)}")
    return value
