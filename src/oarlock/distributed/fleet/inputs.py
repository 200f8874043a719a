"""The ranks that share layers must run them on one input, whatever each one's loader gave it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from oarlock import ops
from oarlock.core.access import set_data, unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.processes import Group
from oarlock.core.tensor import Tensor
from oarlock.distributed.objects import from_everyone
from oarlock.kernels import exchange
from oarlock.ops.collectives import new_receipt


def share_inputs(nest: Any, group: Group) -> None:
    """Makes the tensors in lists, tuples and dicts hold what the first rank's do.

    Outside a recording they take its shapes too, as ranks may pad their batches differently.
    """
    tensors = list(_tensors_in(nest))
    if group.nranks == 1:
        return
    if active_mode().is_recording:
        for each in tensors:
            ops.broadcast_([each], new_receipt(), 0, group.id)
        return
    described = [(unwrap(x).dtype, x.stop_gradient, tuple(x.shape)) for x in tensors]
    first, *others = from_everyone(described, group)
    for rank, other in zip(group.ranks[1:], others, strict=True):
        if _fixed(other) != _fixed(first):
            raise ValueError(
                f"the ranks' inputs differ: rank {group.ranks[0]} has the dtypes, stop_gradients "
                f"and shapes {first}, where rank {rank} has {other}"
            )
    # An earlier call may have saved an input for backward, so autograd must see no write.
    targets = [unwrap(x).data for x in tensors]
    for at, (x, (_, is_plain, shape)) in enumerate(zip(tensors, first, strict=True)):
        if is_plain and group.rank:
            targets[at] = unwrap(x).new_empty(shape)
            set_data(x, targets[at])
    for bucket in exchange.in_buckets(targets, torch.inf, torch.inf):
        exchange.broadcast_together([targets[at] for at in bucket], 0, group)


def _fixed(described: list[Any]) -> list[Any]:
    """What no rank can take from another. A tensor with a history keeps its shape."""
    return [(dtype, None if is_plain else shape) for dtype, is_plain, shape in described]


def _tensors_in(nest: Any) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, Mapping | list | tuple):
        for each in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _tensors_in(each)
