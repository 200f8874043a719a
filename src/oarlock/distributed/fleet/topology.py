"""How the ranks are arranged: all along the data axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core.processes import Group


def _axis(group_name: str) -> tuple[Callable[[Any], Any], ...]:
    """The four methods that describe an axis: its group, rank, size and first global rank."""
    return (
        lambda self: getattr(self, group_name),
        lambda self: getattr(self, group_name).rank,
        lambda self: getattr(self, group_name).nranks,
        lambda self: getattr(self, group_name).ranks[0],
    )


class HybridCommunicateGroup:
    """On the model, pipeline, sharding and sequence axes, each rank is in a group of its own."""

    def __init__(self, world: Group, alone: Group) -> None:
        self._world, self._alone = world, alone
        self.nranks, self.global_rank = world.nranks, world.rank

    (
        get_data_parallel_group,
        get_data_parallel_rank,
        get_data_parallel_world_size,
        get_data_parallel_group_src_rank,
    ) = _axis("_world")
    (
        get_model_parallel_group,
        get_model_parallel_rank,
        get_model_parallel_world_size,
        get_model_parallel_group_src_rank,
    ) = _axis("_alone")
    (
        get_sharding_parallel_group,
        get_sharding_parallel_rank,
        get_sharding_parallel_world_size,
        get_sharding_parallel_group_src_rank,
    ) = _axis("_alone")
    (
        get_sep_parallel_group,
        get_sep_parallel_rank,
        get_sep_parallel_world_size,
        get_sep_parallel_group_src_rank,
    ) = _axis("_alone")
    get_pipe_parallel_group, get_stage_id, get_pipe_parallel_world_size = _axis("_alone")[:3]
    get_global_rank = get_data_parallel_rank
