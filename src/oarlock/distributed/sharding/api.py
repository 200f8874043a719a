"""`group_sharded_parallel` and `save_group_sharded_model`."""

from __future__ import annotations

import os
from typing import Any

from oarlock.checkpoint.files import save_together
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer
from oarlock.core.processes import Group, checked_group
from oarlock.distributed.objects import from_everyone, together
from oarlock.distributed.parallel import MEGABYTE, DataParallel
from oarlock.distributed.sharding.shards import Shards
from oarlock.distributed.sharding.state_dicts import whole_state
from oarlock.nn import Layer
from oarlock.optimizer import Optimizer
from oarlock.optimizer.state import State

_REFUSED_LEVELS = {"os_g": "gradients", "p_g_os": "gradients and parameters"}


def group_sharded_parallel(
    model: Layer,
    optimizer: Optimizer,
    level: str,
    scaler: Any = None,
    group: Group | None = None,
    offload: bool = False,
    sync_buffers: bool = False,
    buffer_max_size: int = 2**23,
    segment_size: int = 2**20,
    sync_comm: bool = False,
    dp_group: Group | None = None,
    exclude_layer: Any = None,
) -> tuple[DataParallel, Optimizer, Any]:
    """Data parallelism in which each rank keeps only its share of the moments and master weights.

    `level` must be `'os'`. Returns the model in a `DataParallel`, and the same optimizer and
    scaler. Buckets hold `buffer_max_size` elements, and buffers always start as the first rank's.
    `segment_size`, `sync_comm` and `exclude_layer` belong to the other levels.
    """
    active_mode().frozen("sharding an optimizer")
    _check_options(level, offload, dp_group)
    megabytes = checked_integer("buffer_max_size", buffer_max_size, at_least=1) * 4 / MEGABYTE
    if isinstance(model, DataParallel) and group is None:
        group = model.group
    group = checked_group(group)
    _check_optimizer(optimizer, model)
    if not (isinstance(model, DataParallel) and model.group.id == group.id):
        model = DataParallel(model, comm_buffer_size=megabytes, group=group)
    if group.nranks > 1:
        shard_optimizer(optimizer, group)
    return model, optimizer, scaler


def shard_optimizer(optimizer: Optimizer, group: Group) -> None:
    """Shares out the state of an optimizer whose gradients are the same on the group's ranks."""
    shards = Shards(optimizer, group)
    cuts = [*shards.cuts.values()]
    if any(each != cuts for each in from_everyone(cuts, group)):
        raise ValueError("the ranks' optimizers differ in their parameters or formats")
    earlier = optimizer.state_dict() if optimizer._state else None
    optimizer._state, optimizer._shards = State(), shards
    shards.holders(optimizer._parameter_list)
    if earlier is not None:
        optimizer.set_state_dict(earlier)


def _check_options(level: str, offload: bool, dp_group: Group | None) -> None:
    if level in _REFUSED_LEVELS:
        raise NotImplementedError(
            f"level {level!r} would shard the {_REFUSED_LEVELS[level]} too, which is not "
            "supported: level 'os' shards the optimizer's state"
        )
    if level != "os":
        raise ValueError(f"level must be 'os', got {level!r}")
    if offload:
        raise NotImplementedError("offload is not supported: a narrow moment_dtype saves memory")
    if dp_group is not None:
        raise NotImplementedError("dp_group is not supported: all of `group` shares one state")


def _check_optimizer(optimizer: Optimizer, model: Layer) -> None:
    if not isinstance(model, Layer):
        raise TypeError(f"model must be a Layer, got {type(model).__name__}")
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be an Optimizer, got {type(optimizer).__name__}")
    if not optimizer._can_be_sharded:
        raise NotImplementedError(f"the state of {type(optimizer).__name__} cannot be sharded")
    if optimizer._shards is not None:
        raise ValueError("the optimizer is sharded already")
    own = set(model.parameters())
    if foreign := [each.name for each in optimizer._parameter_list if each not in own]:
        raise ValueError(f"{foreign[0]} is not in the model, so its gradient would not be averaged")


def save_group_sharded_model(
    model: Layer, output: str | os.PathLike[str], optimizer: Optimizer | None = None
) -> None:
    """Writes `model.pdmodel`, and the whole optimizer state as `model.pdopt`, in a folder.

    Every rank must call it. The files load with `paddle.load`, sharded or not.
    """
    group = model.group if isinstance(model, DataParallel) else checked_group(None)
    states: dict[str, Any] = {".pdmodel": model.state_dict()}
    if optimizer is not None:
        shards = optimizer._shards
        states[".pdopt"] = optimizer.state_dict() if shards is None else whole_state(shards)
    with together(group):
        if group.rank == 0:
            save_together(os.path.join(output, "model"), states)
