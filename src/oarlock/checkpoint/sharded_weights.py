"""Tensors that say which part of a whole they are, as Paddle's flexible checkpoints take them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from oarlock.checkpoint.conversion_rules import Conversion
from oarlock.core.access import read_contents
from oarlock.core.processes import ROLES, Group, group_with
from oarlock.core.spread import box, held_of, is_cut, mark_cut, part_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.kernels.exchange import as_bytes


@dataclass(eq=False)
class ShardedWeight:
    """The box of `local_shape` at `global_offset` in a tensor of `global_shape`."""

    key: str
    local_tensor: Tensor
    local_shape: tuple[int, ...]
    global_shape: tuple[int, ...]
    global_offset: tuple[int, ...]
    is_flattened: bool = False
    flattened_range: slice | None = None
    # The ids of the groups whose ranks have the other boxes.
    groups: tuple[int, ...] = ()


def make_replicated_sharded_weight(key: str, tensor: Tensor) -> ShardedWeight:
    """A tensor that every rank has whole."""
    shape = tuple(tensor.shape)
    return ShardedWeight(key, tensor, shape, shape, (0,) * len(shape))


def described(key: str, tensor: Tensor) -> ShardedWeight:
    """What this rank has of a tensor, by the way that it is spread."""
    held, offsets, shape = part_of(tensor)
    groups = tuple(each.group for each in held_of(tensor)[1] if each.axis is not None)
    return ShardedWeight(key, held, tuple(held.shape), shape, offsets, groups=groups)


def shard_weight(key: str, weight: Tensor, axis: int, group: Group) -> ShardedWeight:
    """This rank's part of a tensor that the group's ranks share equally along `axis`."""
    if not 0 <= axis < weight.ndim:
        raise ValueError(f"{key} has {weight.ndim} axes, so cannot be shared along axis {axis}")
    if is_cut(weight):
        return described(key, weight)
    whole, offset = list(weight.shape), [0] * weight.ndim
    whole[axis], offset[axis] = whole[axis] * group.nranks, whole[axis] * group.rank
    shapes = tuple(weight.shape), tuple(whole), tuple(offset)
    return ShardedWeight(key, weight, *shapes, groups=(group.id,) if group.nranks > 1 else ())


def create_sharded_weight_with_new_local(
    new_key: str, new_local_tensor: Tensor, reference_tensor: ShardedWeight
) -> ShardedWeight:
    """Another tensor in the same place, such as a weight's moment."""
    shape = tuple(new_local_tensor.shape)
    return replace(reference_tensor, key=new_key, local_tensor=new_local_tensor, local_shape=shape)


def with_rows(weight: ShardedWeight, rows: range, group: Group) -> ShardedWeight:
    """The place of some of the box's rows, whose others are on the rest of the group."""
    first, *others = weight.global_offset
    offset, groups = (first + rows.start, *others), (group.id, *weight.groups)
    return replace(weight, global_offset=offset, groups=groups)


def build_sharded_state_dict(
    state_dict: Mapping[str, Tensor], shard_rules: Mapping[str, int] | None = None, prefix: str = ""
) -> dict[str, ShardedWeight]:
    """Each tensor's own part. `shard_rules` give the axes along which the model group cuts some."""
    for key, axis in (shard_rules or {}).items():
        if "model" in ROLES and key in state_dict and not is_cut(state_dict[key]):
            mark_cut(state_dict[key], axis, ROLES["model"])
    return {prefix + key: described(prefix + key, tensor) for key, tensor in state_dict.items()}


def joined(weight: ShardedWeight) -> torch.Tensor:
    """The whole tensor, on every rank of its groups."""
    own = read_contents(weight.local_tensor).detach()
    if not weight.groups:
        return own
    whole = own.new_zeros(weight.global_shape)
    whole[box(weight.global_offset, own.shape)] = own
    for each in weight.groups:
        # Each byte is zero on all ranks but its owner.
        torch.distributed.all_reduce(as_bytes(whole), group=group_with(each).process_group)
    return whole


def full_param(
    sharded_state_dict: Mapping[str, ShardedWeight],
    aoa_config: Mapping[str, Any] | None = None,
    *,
    h_group: Group | None = None,
    v_group: Group | None = None,
    process_group: Group | None = None,
    num_splits: int = 1,
    shard_idx: int = 0,
    memory_growth_threshold: int | None = None,
) -> Iterator[tuple[str, Tensor]]:
    """Each tensor that `aoa_config` makes of the weights, by name. Every rank has them whole.

    They are made one at a time, so the groups and the threshold change nothing. The ranks that
    share a weight must go through them together.
    """
    if (num_splits, shard_idx) != (1, 0):
        raise NotImplementedError("num_splits is not supported: each rank gets every tensor")
    for key, each in sharded_state_dict.items():
        if tuple(each.local_tensor.shape) != tuple(each.global_shape) and not each.groups:
            raise NotImplementedError(f"{key} is part of a tensor, and no group has the rest")

    def read(key: str) -> torch.Tensor:
        return joined(sharded_state_dict[key])

    for key, recipe in sorted(Conversion(aoa_config, sharded_state_dict, ()).results().items()):
        yield key, wrap(recipe(read).clone(memory_format=torch.contiguous_format))
