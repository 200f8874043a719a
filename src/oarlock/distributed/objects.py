"""Collectives on Python objects. These travel as pickles, so the ranks must trust each other."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from oarlock.core.processes import Group, checked_group
from oarlock.distributed.checks import checked_list, checked_peer, position_of, require_eager
from oarlock.kernels.exchange import gathered


def _packed(obj: Any) -> torch.Tensor:
    return torch.frombuffer(bytearray(pickle.dumps(obj)), dtype=torch.uint8)


def _unpacked(raw: torch.Tensor) -> Any:
    return pickle.loads(raw.numpy().data)


def _room(size: int) -> torch.Tensor:
    return torch.zeros(size, dtype=torch.uint8, device="cpu")


def _length(size: int = 0) -> torch.Tensor:
    return torch.tensor([size], device="cpu")


def from_everyone(obj: Any, group: Group) -> list[Any]:
    """Each rank's `obj`, in order."""
    require_eager("all_gather_object")
    raw = _packed(obj)
    if group.nranks == 1:
        return [_unpacked(raw)]
    longest = int(gathered(_length(len(raw)), group).max())
    # Unpickling stops at the pickle's end, before the padding.
    return [*map(_unpacked, gathered(torch.cat([raw, _room(longest - len(raw))]), group))]


def check_same(subject: str, facts: Sequence[str], group: Group) -> None:
    """Raises on every rank unless all have the same facts, and names the first difference."""
    first, *others = from_everyone(facts, group)
    for rank, other in zip(group.ranks[1:], others, strict=True):
        for ours, theirs in itertools.zip_longest(first, other, fillvalue="nothing"):
            if ours != theirs:
                raise ValueError(
                    f"the ranks' {subject} differ: rank {group.ranks[0]} has {ours}, "
                    f"where rank {rank} has {theirs}"
                )


@contextmanager
def together(group: Group) -> Iterator[None]:
    """A block that no rank leaves before all have run it, and that fails on all if on any."""
    try:
        yield
    except Exception as error:
        from_everyone(f"{type(error).__name__}: {error}", group)
        raise
    for rank, failure in zip(group.ranks, from_everyone(None, group), strict=True):
        if failure is not None:
            raise RuntimeError(f"rank {rank} failed with {failure}")


def send_object(obj: Any, dst: int, group: Group) -> None:
    raw = _packed(obj)
    dist.send(_length(len(raw)), dst, group.process_group)
    dist.send(raw, dst, group.process_group)


def received_object(src: int, group: Group) -> Any:
    dist.recv(size := _length(), src, group.process_group)
    dist.recv(raw := _room(int(size)), src, group.process_group)
    return _unpacked(raw)


def all_gather_object(object_list: list[Any], obj: Any, group: Group | None = None) -> None:
    """Makes `object_list` hold every rank's `obj`."""
    checked_list("object_list", object_list)
    if (group := checked_group(group)).is_member():
        object_list[:] = from_everyone(obj, group)


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Replaces the items of `object_list` by `src`'s."""
    require_eager("broadcast_object_list")
    checked_list("object_list", object_list)
    if not (group := checked_group(group)).is_member():
        return
    is_source = position_of("src", src, group) == group.rank
    if not is_source:
        dist.broadcast(size := _length(), src, group.process_group)
        dist.broadcast(raw := _room(int(size)), src, group.process_group)
        object_list[:] = _unpacked(raw)
    elif group.nranks > 1:
        raw = _packed(object_list)
        dist.broadcast(_length(len(raw)), src, group.process_group)
        dist.broadcast(raw, src, group.process_group)


def scatter_object_list(
    out_object_list: list[Any],
    in_object_list: Sequence[Any] | None = None,
    src: int = 0,
    group: Group | None = None,
) -> None:
    """Makes each rank's `out_object_list` hold just its item of `src`'s `in_object_list`."""
    require_eager("scatter_object_list")
    checked_list("out_object_list", out_object_list)
    if not (group := checked_group(group)).is_member():
        return
    if position_of("src", src, group) != group.rank:
        out_object_list[:] = [received_object(src, group)]
        return
    items = checked_list("in_object_list", in_object_list, group.nranks)
    for rank, item in zip(group.ranks, items, strict=True):
        if rank != src:
            send_object(item, rank, group)
    out_object_list[:] = [items[group.rank]]


def _peer(name: str, rank: int | None, in_group: int | None, group: Group) -> int:
    require_eager("sending objects")
    if (rank is None) == (in_group is None):
        raise ValueError(f"give one of {name} and {name}_in_group")
    return checked_peer(name, rank if in_group is None else group.get_global_rank(in_group), group)


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Group | None = None,
    dst_in_group: int | None = None,
) -> None:
    """Sends the list to the global rank `dst`, or to the one at `dst_in_group` in `group`."""
    if (group := checked_group(group)).is_member():
        peer = _peer("dst", dst, dst_in_group, group)
        send_object(checked_list("object_list", object_list), peer, group)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group | None = None,
    src_in_group: int | None = None,
) -> None:
    """Replaces the items of `object_list` by those that `src` sends."""
    checked_list("object_list", object_list)
    if (group := checked_group(group)).is_member():
        object_list[:] = received_object(_peer("src", src, src_in_group, group), group)
