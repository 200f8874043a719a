"""Which process of a job this is, and the groups that it shares with the others.

Ops name a group by its id, since an op's attributes are plain values.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

import torch

WORLD = 0


def setting(*variables: str, default: int) -> int:
    """The number in the first of a launcher's environment variables that is set."""
    name = next((each for each in variables if each in os.environ), None)
    if name is None:
        return default
    if not os.environ[name].isdecimal():
        raise ValueError(f"{name} must be a whole number, but is set to {os.environ[name]!r}")
    return int(os.environ[name])


def _has_joined_through_pytorch() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def world_size() -> int:
    """The number of processes: the joined world's, or before that what the launcher says."""
    if WORLD in GROUPS:
        return GROUPS[WORLD].nranks
    if _has_joined_through_pytorch():
        return torch.distributed.get_world_size()
    return setting("WORLD_SIZE", "PADDLE_TRAINERS_NUM", default=1)


def rank() -> int:
    """This process's global rank: the joined world's, or before that what the launcher says."""
    if WORLD in GROUPS:
        return GROUPS[WORLD].rank
    if _has_joined_through_pytorch():
        return torch.distributed.get_rank()
    return setting("RANK", "PADDLE_TRAINER_ID", default=0)


def rank_on_machine(default: int = 0) -> int:
    """This process's place among those that the launcher started on its machine."""
    return setting("LOCAL_RANK", "PADDLE_LOCAL_RANK", default=default)


class Group:
    """Processes that take part in collectives together. Make one with `new_group`.

    `ranks` are their global ranks. `rank` is this process's place among them, or -1. `side_lane`
    is a second connection among them, for gradients that leave while backward runs.
    """

    def __init__(
        self, id: int, ranks: Sequence[int], process_group: Any = None, side_lane: Any = None
    ) -> None:
        self.id, self.ranks = id, list(ranks)
        self.process_group, self.side_lane = process_group, side_lane
        self.rank = self.get_group_rank(rank())

    @property
    def nranks(self) -> int:
        return len(self.ranks)

    world_size = nranks

    @property
    def name(self) -> str:
        return f"_default_pg{self.id or ''}"

    @property
    def backend(self) -> str:
        joined = self.process_group
        backend = "gloo" if joined is None else torch.distributed.get_backend(joined)
        return "NCCL" if "nccl" in backend else "GLOO"

    def is_member(self) -> bool:
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """The place in this group of a global rank, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1

    def get_global_rank(self, rank: int) -> int:
        """The global rank at a place in this group, or -1."""
        return self.ranks[rank] if 0 <= rank < self.nranks else -1

    def __reduce__(self) -> tuple[Any, ...]:
        return group_with, (self.id,)

    def __repr__(self) -> str:
        ranks = ", ".join(map(str, self.ranks))
        return f"rank: {self.rank}, nranks: {self.nranks}, id: {self.id}, ranks: {ranks}"


GROUPS: dict[int, Group] = {}
# The group that has a part to play, such as "model": that of the ranks which share layers.
ROLES: dict[str, Group] = {}


def group_with(id: int) -> Group:
    """A process that runs alone is a world of one, with no need to join anything."""
    if id in GROUPS:
        return GROUPS[id]
    if id != WORLD:
        raise ValueError(f"there is no group {id!r}: it was destroyed, or never made")
    if world_size() > 1:
        raise RuntimeError(
            f"this is one of {world_size()} processes: call distributed.init_parallel_env() first"
        )
    return Group(WORLD, [0])


def checked_group(group: Group | None) -> Group:
    """The group that an argument means. None is the world."""
    if not isinstance(group, Group | None):
        raise TypeError(f"group must be None or come from new_group, got {type(group).__name__}")
    return group_with(WORLD if group is None else group.id)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
