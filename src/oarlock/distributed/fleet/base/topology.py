"""How the ranks are arranged along the axes of a hybrid job, and the groups that follow."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core import processes
from oarlock.core.processes import Group, checked_group
from oarlock.distributed.groups import get_group, new_group

__all__ = ["CommunicateTopology", "HybridCommunicateGroup", "ParallelMode"]

# The axes that may be longer than 1. Along the first two, ranks have different data.
DATA_AXES = ("data", "sharding")
_SUPPORTED = (*DATA_AXES, "model")

# The one that was made last.
_HYBRID_PARALLEL_GROUP: HybridCommunicateGroup | None = None


class ParallelMode:
    """What `get_parallel_mode` gives."""

    DATA_PARALLEL = 0
    TENSOR_PARALLEL = 1
    PIPELINE_PARALLEL = 2
    SHARDING_PARALLEL = 3
    SEGMENT_PARALLEL = 4


class CommunicateTopology:
    """Ranks on a grid with named axes. Neighbours along the last have consecutive ranks."""

    def __init__(
        self,
        hybrid_group_names: Sequence[str] = ("data", "pipe", "sharding", "sep", "context", "model"),
        dims: Sequence[int] = (1, 1, 1, 1, 1, 1),
    ) -> None:
        if len(hybrid_group_names) != len(dims) or min(dims) < 1:
            raise ValueError(f"each of {hybrid_group_names} needs a length of 1 or more: {dims}")
        self._parallel_names, self._dims = list(hybrid_group_names), list(dims)
        self.coordinate: Any = collections.namedtuple("Coordinate", hybrid_group_names)  # type: ignore[misc]
        self._grid = np.arange(math.prod(dims)).reshape(dims)

    def _position(self, axis_name: str) -> int:
        if axis_name not in self._parallel_names:
            raise ValueError(f"there is no axis {axis_name!r} among {self._parallel_names}")
        return self._parallel_names.index(axis_name)

    def get_hybrid_group_names(self) -> list[str]:
        """The axes, from the slowest to the fastest."""
        return self._parallel_names

    def get_dim(self, axis_name: str) -> int:
        """The length of an axis."""
        return self._dims[self._position(axis_name)]

    get_dim_size = get_dim

    def lengths(self) -> list[tuple[str, int]]:
        """The axes that are longer than 1, in order. They alone decide each rank's groups."""
        return [(x, n) for x, n in zip(self._parallel_names, self._dims, strict=True) if n > 1]

    def world_size(self) -> int:
        """The number of ranks."""
        return self._grid.size

    def get_rank(self, **args: int) -> int:
        """The rank at a position on every axis."""
        return int(np.ravel_multi_index(self.coordinate(**args), self._dims))

    def get_coord(self, rank: int) -> Any:
        """A rank's position, as a named tuple."""
        return self.coordinate(*map(int, np.unravel_index(rank, self._dims)))

    def get_axis_list(self, axis_name: str, index: int) -> list[int]:
        """The ranks at one position of an axis."""
        return self._grid.take([index], self._position(axis_name)).ravel().tolist()

    def get_fused_ranks(self, fused_axis: Sequence[str]) -> list[list[int]]:
        """The sets of ranks that differ along these axes alone."""
        last = np.moveaxis(
            self._grid, [*map(self._position, fused_axis)], range(-len(fused_axis), 0)
        )
        return last.reshape(-1, math.prod(map(self.get_dim, fused_axis))).tolist()

    def get_comm_list(self, axis_name: str) -> list[list[int]]:
        """The sets of ranks that differ along this axis alone."""
        return self.get_fused_ranks([axis_name])

    def get_rank_from_stage(self, global_rank: int, **kwargs: int) -> int:
        """The rank that differs from `global_rank` in the given positions alone."""
        return self.get_rank(**self.get_coord(global_rank)._asdict() | kwargs)


def _axis(group_name: str) -> tuple[Callable[[Any], Any], ...]:
    """The four methods that describe an axis: its group, rank, size and first global rank."""
    return (
        lambda self: getattr(self, group_name),
        lambda self: getattr(self, group_name).rank,
        lambda self: getattr(self, group_name).nranks,
        lambda self: getattr(self, group_name).ranks[0],
    )


class HybridCommunicateGroup:
    """This rank's group along each axis. Every rank must make it, with the same topology.

    `replicas` has the ranks with this one's weights and other data: those along both data axes.
    """

    is_first_stage = is_last_stage = True
    stage_id = 0

    def __init__(self, topology: CommunicateTopology, hybrid_configs: Any = None) -> None:
        global _HYBRID_PARALLEL_GROUP
        world, axes = get_group(), topology.get_hybrid_group_names()
        if others := [x for x in axes if x not in _SUPPORTED and topology.get_dim(x) > 1]:
            raise NotImplementedError(f"the axis {others[0]!r} is not supported: use {_SUPPORTED}")
        if topology.world_size() != world.nranks:
            raise ValueError(
                f"the topology has {topology.world_size()} ranks, but the job has {world.nranks}"
            )
        self._topo, self.nranks, self.global_rank = topology, world.nranks, world.rank
        self._groups = {tuple(world.ranks): world}
        self._alone = self._group_along([])
        self._dp_comm_group = self._group_along(["data"])
        self._sharding_comm_group = self._group_along(["sharding"])
        self._mp_comm_group = self._group_along(["model"])
        self.replicas = self._group_along(DATA_AXES)
        self._check_groups = [self._group_along([x, "model"]) for x in DATA_AXES[::-1]]
        self._dp_degree = self._dp_comm_group.nranks
        self._sharding_degree = self._sharding_comm_group.nranks
        self._mp_degree, self._pp_degree, self._sep_degree = self._mp_comm_group.nranks, 1, 1
        _HYBRID_PARALLEL_GROUP, processes.ROLES["model"] = self, self._mp_comm_group

    def _group_along(self, axes: Sequence[str]) -> Group:
        """Every rank makes every group, so that later groups get the same ids everywhere."""
        present = [each for each in axes if each in self._topo.get_hybrid_group_names()]
        sets = sorted(tuple(sorted(each)) for each in self._topo.get_fused_ranks(present))
        for ranks in sets:
            if ranks not in self._groups:
                self._groups[ranks] = new_group(ranks)
        return next(self._groups[ranks] for ranks in sets if self.global_rank in ranks)

    (
        get_data_parallel_group,
        get_data_parallel_rank,
        get_data_parallel_world_size,
        get_data_parallel_group_src_rank,
    ) = _axis("_dp_comm_group")
    (
        get_model_parallel_group,
        get_model_parallel_rank,
        get_model_parallel_world_size,
        get_model_parallel_group_src_rank,
    ) = _axis("_mp_comm_group")
    (
        get_sharding_parallel_group,
        get_sharding_parallel_rank,
        get_sharding_parallel_world_size,
        get_sharding_parallel_group_src_rank,
    ) = _axis("_sharding_comm_group")
    (
        get_sep_parallel_group,
        get_sep_parallel_rank,
        get_sep_parallel_world_size,
        get_sep_parallel_group_src_rank,
    ) = _axis("_alone")
    get_pipe_parallel_group, get_stage_id, get_pipe_parallel_world_size = _axis("_alone")[:3]

    def topology(self) -> CommunicateTopology:
        """The grid of all the ranks."""
        return self._topo

    def get_global_rank(self) -> int:
        """This process's rank in the job."""
        return self.global_rank

    def get_parallel_mode(self) -> int:
        """The `ParallelMode` of the innermost axis in use."""
        if self._mp_degree > 1:
            return ParallelMode.TENSOR_PARALLEL
        is_sharded = self._sharding_degree > 1
        return ParallelMode.SHARDING_PARALLEL if is_sharded else ParallelMode.DATA_PARALLEL

    def get_check_parallel_group(self, sharding: bool = False) -> Group:
        """The ranks at this one's position on the data axis, or on the sharding axis."""
        return self._check_groups[sharding]

    def get_rank_from_stage(self, stage_id: int, **kwargs: int) -> int:
        """The rank that differs from this one in the given positions alone."""
        return self._topo.get_rank_from_stage(self.global_rank, pipe=stage_id, **kwargs)

    def get_moe_sharding_parallel_world_size(self) -> int:
        """0, as there are no experts."""
        return 0

    def create_fuse_group(
        self, fused_strategy_list: Sequence[str], nccl_config: None = None
    ) -> tuple[list[int], Group]:
        """The ranks that differ from this one along these axes alone, and their group."""
        self._topo.get_fused_ranks(fused_strategy_list)  # It checks the names.
        group = self._group_along(fused_strategy_list)
        return group.ranks, group


def current() -> HybridCommunicateGroup | None:
    """The arrangement that was made last, unless its groups have been destroyed since."""
    return _HYBRID_PARALLEL_GROUP if "model" in processes.ROLES else None


def model_group(given: Group | None = None) -> Group:
    """The ranks that share a layer: those given, or else this rank's along the model axis."""
    if given is None and processes.world_size() > 1 and current() is None:
        raise RuntimeError("call fleet.init(is_collective=True, strategy=...) first")
    group = checked_group(processes.ROLES.get("model") if given is None else given)
    if not group.is_member():
        raise ValueError(f"this process is not in the group of ranks {group.ranks}")
    return group
