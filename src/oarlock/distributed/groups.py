"""Joining the other processes, and forming groups of them."""

from __future__ import annotations

import atexit
import itertools
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from oarlock.core import processes
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer
from oarlock.core.places import move_to_own_device, set_device, torch_device
from oarlock.core.processes import GROUPS, WORLD, Group, checked_group
from oarlock.distributed import environment, rendezvous

# Host tensors always go through Gloo, so that ranks can agree without waiting for a device.
_BACKENDS = {"gloo": "gloo", "nccl": "cpu:gloo,cuda:nccl"}
_group_ids = itertools.count(WORLD + 1)
_times_joined = itertools.count()


def is_available() -> bool:
    """Whether this PyTorch was built with `torch.distributed`."""
    return dist.is_available()


def is_initialized() -> bool:
    """Whether this process has joined others."""
    return WORLD in GROUPS


def get_rank(group: Group | None = None) -> int:
    """This process's rank in the job, or in `group`, where -1 means that it is no member."""
    return processes.rank() if group is None else checked_group(group).rank


def get_world_size(group: Group | None = None) -> int:
    """The number of processes in the job, or in `group`."""
    return processes.world_size() if group is None else checked_group(group).nranks


def get_group(id: int = WORLD) -> Group:
    """The group whose `id` this is, by default that of all the processes."""
    return processes.group_with(id)


def get_backend(group: Group | None = None) -> str:
    """`'GLOO'` or `'NCCL'`."""
    return checked_group(group).backend


def init_parallel_env(nccl_config: Any = None) -> Group:
    """Joins the processes that the launcher started, and returns the group of them all.

    It does nothing in a process that runs alone, or has joined. With GPUs, it selects this rank's.
    """
    active_mode().frozen("joining the other processes")
    _refuse_nccl_config(nccl_config)
    if not is_initialized() and (dist.is_initialized() or processes.world_size() > 1):
        _take_own_device()
        if not dist.is_initialized():
            _join()
        ranks, joined = list(range(dist.get_world_size())), dist.group.WORLD
        if (backend := _world_backend()) != dist.get_backend_config():
            rendezvous.choose_interface("GLOO_SOCKET_IFNAME")
            joined = _connected(ranks, backend)
        processes.ROLES.clear()
        GROUPS[WORLD] = Group(WORLD, ranks, joined, _connected(ranks, backend))
        # The backends' threads must end before the interpreter does.
        atexit.register(destroy_process_group)
    return get_group()


def _take_own_device() -> None:
    """A user who has joined through PyTorch may have chosen this rank's GPU there too."""
    if dist.is_initialized() and torch_device().type == "cuda" and torch.cuda.current_device():
        set_device(f"gpu:{torch.cuda.current_device()}")
    else:
        move_to_own_device()


def _world_backend() -> str:
    """With Gloo for host tensors, which a world that the user made through PyTorch may lack."""
    config = dist.get_backend_config()
    return config if "cpu:" in config else f"cpu:gloo,{config}"


def _connected(ranks: list[int], backend: str, timeout: timedelta | None = None) -> Any:
    """A new connection among these ranks, or None on any other. Every process must call it."""
    joined = dist.new_group(ranks, timeout or environment.timeout(), backend)
    return joined if dist.get_rank() in ranks else None


def _refuse_nccl_config(nccl_config: Any) -> None:
    if nccl_config is not None:
        raise NotImplementedError("nccl_config is not supported: set NCCL's own variables instead")


def _join() -> None:
    rank, size = processes.rank(), processes.world_size()
    if rank >= size:
        raise ValueError(f"the environment makes this rank {rank} of only {size} processes")
    chosen = os.environ.get("PADDLE_DISTRI_BACKEND", "auto")
    if chosen == "auto":
        chosen = "nccl" if torch_device().type == "cuda" else "gloo"
    backend = _backend(chosen)
    rendezvous.choose_interface("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    # A launcher's store outlives a restart, and would give out the old processes' addresses.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.PrefixStore(f"oarlock/{attempt}/{next(_times_joined)}", rendezvous.join_store())
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=environment.timeout()
    )


def _backend(name: str) -> str:
    if name not in _BACKENDS:
        raise ValueError(f"the backend must be 'gloo' or 'nccl', got {name!r}")
    if name == "nccl" and not (dist.is_nccl_available() and torch.cuda.is_available()):
        raise ValueError("the backend 'nccl' needs a GPU, and a PyTorch that was built with NCCL")
    return _BACKENDS[name]


def new_group(
    ranks: Sequence[int] | None = None,
    backend: str | None = None,
    timeout: timedelta | None = None,
    nccl_comm_init_option: int = 0,
    nccl_config: Any = None,
) -> Group:
    """A group of some global ranks, sorted. Every process must make the same calls in one order."""
    active_mode().frozen("making a group")
    _refuse_nccl_config(nccl_config)
    world = get_group()
    members = sorted(
        checked_integer("a rank", each, at_least=0)
        for each in (world.ranks if ranks is None else ranks)
    )
    if not members or members[-1] >= world.nranks or len(set(members)) < len(members):
        raise ValueError(f"ranks must be some of {world.ranks}, each once, got {members}")
    backend = None if backend is None else _backend(backend)
    lanes = []
    if len(members) > 1:
        lanes = [_connected(members, backend or _world_backend(), timeout) for _ in range(2)]
    group = Group(next(_group_ids), members, *lanes)
    GROUPS[group.id] = group
    return group


def destroy_process_group(group: Group | None = None) -> None:
    """Leaves one group, or by default all of them."""
    if group is None or checked_group(group).id == WORLD:
        GROUPS.clear()
        processes.ROLES.clear()
        if dist.is_initialized():
            dist.destroy_process_group()
    elif (left := GROUPS.pop(group.id)).process_group is not None:
        dist.destroy_process_group(left.process_group)
        dist.destroy_process_group(left.side_lane)


def in_auto_parallel_align_mode() -> bool:
    """False: that mode is for comparing a run with automatic parallelism's."""
    return False
