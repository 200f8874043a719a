"""Tensors that say which part of a whole they are, as Paddle's flexible checkpoints take them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from oarlock.checkpoint.conversion_rules import Conversion
from oarlock.core.access import read_contents
from oarlock.core.processes import Group
from oarlock.core.tensor import Tensor, wrap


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


def make_replicated_sharded_weight(key: str, tensor: Tensor) -> ShardedWeight:
    """A tensor that every rank has whole."""
    shape = tuple(tensor.shape)
    return ShardedWeight(key, tensor, shape, shape, (0,) * len(shape))


def shard_weight(key: str, weight: Tensor, axis: int, group: Group) -> ShardedWeight:
    """This rank's part of a tensor that the group's ranks share equally along `axis`."""
    if not 0 <= axis < weight.ndim:
        raise ValueError(f"{key} has {weight.ndim} axes, so cannot be shared along axis {axis}")
    whole, offset = list(weight.shape), [0] * weight.ndim
    whole[axis], offset[axis] = whole[axis] * group.nranks, whole[axis] * group.rank
    return ShardedWeight(key, weight, tuple(weight.shape), tuple(whole), tuple(offset))


def create_sharded_weight_with_new_local(
    new_key: str, new_local_tensor: Tensor, reference_tensor: ShardedWeight
) -> ShardedWeight:
    """Another tensor in the same place, such as a weight's moment."""
    shape = tuple(new_local_tensor.shape)
    return replace(reference_tensor, key=new_key, local_tensor=new_local_tensor, local_shape=shape)


def build_sharded_state_dict(
    state_dict: Mapping[str, Tensor], shard_rules: Mapping[str, int] | None = None, prefix: str = ""
) -> dict[str, ShardedWeight]:
    """Each tensor whole: `shard_rules` are for tensor parallelism, whose degree here is 1."""
    return {
        prefix + key: make_replicated_sharded_weight(prefix + key, tensor)
        for key, tensor in state_dict.items()
    }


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

    They are made one at a time, so the groups and the threshold change nothing.
    """
    if (num_splits, shard_idx) != (1, 0):
        raise NotImplementedError("num_splits is not supported: each rank gets every tensor")
    for key, each in sharded_state_dict.items():
        if tuple(each.local_tensor.shape) != tuple(each.global_shape):
            raise NotImplementedError(f"{key} is part of a tensor: there is no tensor parallelism")

    def read(key: str) -> torch.Tensor:
        return read_contents(sharded_state_dict[key].local_tensor).detach()

    for key, recipe in sorted(Conversion(aoa_config, sharded_state_dict, ()).results().items()):
        yield key, wrap(recipe(read).clone(memory_format=torch.contiguous_format))
