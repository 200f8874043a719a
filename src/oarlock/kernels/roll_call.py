"""Checks that a group's ranks have run the same `SyncBatchNorm`s.

Ranks that had not would hang, or else mix the statistics of different layers in silence.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from oarlock.core.processes import Group

# A checksum of the exchanges since the last roll call.
_trails: WeakKeyDictionary[Group, int] = WeakKeyDictionary()
_waits: WeakKeyDictionary[Group, Callable[[str], None]] = WeakKeyDictionary()


def wait_by(group: Group, wait: Callable[[str], None]) -> None:
    """Has each exchange begin with `wait`, since another rank may need this one to get there."""
    _waits[group] = wait


def note_exchange(group: Group, name: str) -> None:
    if group in _waits:
        _waits[group](name)
    _trails[group] = zlib.crc32(name.encode(), _trails.get(group, 0))


def call_roll(group: Group, where: str) -> None:
    """Raises on every rank unless all have noted the same. It waits for no device."""
    trail = _trails.pop(group, 0)
    extremes = torch.tensor([trail, -trail], device="cpu")
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group.process_group)
    if extremes.sum():
        raise ValueError(
            f"the ranks have run different SyncBatchNorms, and this one is at {where}. Every rank "
            "must run each of them, forward and backward: a part of the model that some ranks skip "
            "needs a plain batch norm"
        )
