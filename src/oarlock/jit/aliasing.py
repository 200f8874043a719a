"""Inputs that share memory. It matters only if the program writes to one of them.

They are then recorded as views of one more input, their base, so that the recorder's handling of
views applies to them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

from oarlock.core.torch_private import base_of
from oarlock.jit.errors import NotCapturable


class Member(NamedTuple):
    """An input, by its position among the sources, as a view of its group's base."""

    position: int
    offset: int  # From the base's first element.
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Group(NamedTuple):
    """Inputs that overlap. Autograd knows their base, unless some were detached from it."""

    members: tuple[Member, ...]
    base_shape: tuple[int, ...]
    is_tracked: bool

    def base(self, data: Sequence[torch.Tensor]) -> torch.Tensor:
        first = data[self.members[0].position]
        if self.is_tracked:
            return base_of(first)
        start = first.storage_offset() - self.members[0].offset
        return first.detach().as_strided(self.base_shape, (1,), start)


def groups_in(data: Sequence[torch.Tensor], written: Collection[int]) -> tuple[Group, ...]:
    """The inputs in each memory where one at a `written` position overlaps another."""
    memories: list[Any]
    try:
        memories = [*map(torch.Tensor.untyped_storage, data)]
    except NotImplementedError:  # A sparse tensor has none.
        memories = [id(each) if each.is_sparse else each.untyped_storage() for each in data]
    if len(set(memories)) == len(memories):
        return ()
    sharing = defaultdict(list)
    for position, memory in enumerate(memories):
        sharing[memory].append(position)
    return tuple(
        _group(data, positions)
        for positions in sharing.values()
        if any(
            a in written and a != b and _overlap(data[a], data[b])
            for a in positions
            for b in positions
        )
    )


def _extent(x: torch.Tensor) -> range:
    reach = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    start = x.storage_offset() * x.itemsize
    return range(start, start + (reach + 1) * x.itemsize if x.numel() else start)


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    a, b = _extent(first), _extent(second)
    return max(a.start, b.start) < min(a.stop, b.stop)


def _group(data: Sequence[torch.Tensor], positions: list[int]) -> Group:
    tensors = [data[each] for each in positions]
    base, size = base_of(tensors[0]), tensors[0].itemsize
    is_tracked = base.is_contiguous() and all(
        base_of(each) is base and each.requires_grad == base.requires_grad for each in tensors
    )
    if is_tracked:
        start, shape = int(base.storage_offset()), tuple(base.shape)
    else:
        start = min(_extent(each).start for each in tensors) // size
        shape = (max(_extent(each).stop for each in tensors) // size - start,)
    members = tuple(
        Member(at, int(x.storage_offset()) - start, tuple(x.shape), x.stride())
        for at, x in zip(positions, tensors, strict=True)
    )
    return Group(members, shape, is_tracked)


def check_recordable(group: Group, data: Sequence[torch.Tensor]) -> None:
    """Refuses a group whose members cannot all be views of one base."""
    tensors = [data[each.position] for each in group.members]
    if len({each.dtype for each in (*tensors, group.base(data))}) > 1:
        raise NotCapturable("it writes to memory that its inputs view as different dtypes")
    if not group.is_tracked and any(each.requires_grad for each in tensors):
        raise NotCapturable(
            "it writes to memory that two inputs share, and only one way leads to its gradient"
        )
