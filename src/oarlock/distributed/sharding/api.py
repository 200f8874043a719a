"""`group_sharded_parallel` and `save_group_sharded_model`."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any

from oarlock.checkpoint.files import save_together
from oarlock.core import heap
from oarlock.core.access import piece_of
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer
from oarlock.core.parameter import Parameter
from oarlock.core.processes import ROLES, Group, checked_group
from oarlock.core.spread import is_cut, mark_as_shared
from oarlock.core.tensor import Tensor, wrap
from oarlock.distributed.checks import refuse_static_training, require_replicas
from oarlock.distributed.objects import check_same, together
from oarlock.distributed.parallel import (
    MEGABYTE,
    DataParallel,
    check_same_model,
    share_norms,
    take_first_ranks,
)
from oarlock.distributed.sharding.model import ShardedModel
from oarlock.distributed.sharding.scattering import Scatterer
from oarlock.distributed.sharding.shards import ScatteredShards, Shards
from oarlock.distributed.sharding.state_dicts import whole_state
from oarlock.kernels import roll_call
from oarlock.nn import ClipGradByGlobalNorm, ClipGradByValue, Layer
from oarlock.optimizer import Optimizer

LEVELS = ("os", "os_g", "p_g_os")
# Whatever the options allow, these shares of a model bound what is whole on a rank: in each
# message, and in small weights that are never freed.
_MOST_IN_A_MESSAGE, _MOST_KEPT_WHOLE = 1 / 64, 1 / 100
# A message of fewer elements would save little memory, and cost a meeting.
_SMALL_MESSAGE = 2**20
_BUILT_IN_CLIPS = (ClipGradByGlobalNorm._dygraph_clip, ClipGradByValue._dygraph_clip)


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
    exclude_layer: Sequence[str | int] | None = None,
) -> tuple[Any, Optimizer, Any]:
    """Data parallelism in which each rank of `group` keeps only its share of the optimizer's state
    (`'os'`), of the gradients too (`'os_g'`), or of the weights as well (`'p_g_os'`).

    Returns the model in a wrapper, and the same optimizer and scaler. The ranks of `dp_group` are
    replicas, which keep the same share. A message holds about `buffer_max_size` elements. Small
    weights, of at most `segment_size` elements, are never freed, and nor are those of the layers
    whose class names or ids are in `exclude_layer`. `sync_comm` changes nothing.
    """
    active_mode().frozen("sharding an optimizer")
    given, optimizer = optimizer, _innermost(optimizer)
    if isinstance(model, DataParallel) and group is None:
        group = model.group
    group = checked_group(group)
    replicas = None if dp_group is None or checked_group(dp_group).nranks == 1 else dp_group
    groups = [each for each in (group, replicas) if each is not None]
    if outside := [each.ranks for each in groups if not each.is_member()]:
        raise ValueError(f"this process is not in the group of ranks {outside[0]}")
    with _together(groups):
        _check_options(level, offload, buffer_max_size, segment_size, groups)
        _check_optimizer(optimizer, model)
        excluded = _excluded_parameters(model, exclude_layer)
    strategy = {
        "level": level,
        "groups of": [each.nranks for each in groups],
        "buffer_max_size": buffer_max_size,
        "sync_buffers": bool(sync_buffers),
        "a scaler": scaler is not None and scaler.is_enable(),
    }
    for each in groups:
        check_same("strategies", [f"{name} {value!r}" for name, value in strategy.items()], each)

    if "model" in ROLES:
        mark_as_shared(model.parameters(), ROLES["model"])
    for each in groups:
        require_replicas(model.parameters(), each)
    megabytes = buffer_max_size * 4 / MEGABYTE
    if level == "os" and replicas is None:
        if not (isinstance(model, DataParallel) and model.group.id == group.id):
            model = DataParallel(model, comm_buffer_size=megabytes, group=group)
        shard_optimizer(optimizer, group)
        return model, given, scaler
    inner = model._layers if isinstance(model, DataParallel) else model
    if group.nranks == 1:
        # What it leaves on the parameters is all that averaging needs.
        DataParallel(inner, comm_buffer_size=megabytes, group=replicas or group)
        return ShardedModel(model, groups, None), given, scaler
    freeable = _freeable(inner, optimizer, segment_size) - excluded if level == "p_g_os" else set()
    scatterer = _scatter(inner, optimizer, groups, freeable, buffer_max_size)
    return ShardedModel(model, groups, scatterer, bool(sync_buffers)), given, scaler


def shard_optimizer(optimizer: Optimizer, group: Group) -> Optimizer:
    """Level `os`, for parameters whose gradients something else averages over `group` at least."""
    if group.nranks > 1:
        shards = Shards(optimizer, group)
        check_same("optimizers", _facts_of(shards), group)
        earlier = shards.take_over()
        shards.holders(optimizer._parameter_list)
        if earlier is not None:
            optimizer.set_state_dict(earlier)
    return optimizer


def _scatter(
    model: Layer,
    optimizer: Optimizer,
    groups: Sequence[Group],
    freeable: set[Parameter],
    buffer_max_size: int,
) -> Scatterer:
    """One parameter at a time is given its values and cut, so a lazy model is never whole."""
    with _together(groups):
        refuse_static_training()
        _check_clips(optimizer)
    group, replicas = groups[0], next(iter(groups[1:]), None)
    parameters, trained = model.parameters(), set(optimizer._parameter_list)
    others = [x for x in parameters if x in freeable and x not in trained]
    for each in groups:
        check_same_model(model, each)
    shards = ScatteredShards(optimizer, group, others)
    for each in groups:
        freed = [f"{path} freed" for path, x in model.named_parameters() if x in freeable]
        check_same("strategies", freed, each)
        check_same("optimizers", _facts_of(shards), each)

    share = math.ceil(_MOST_IN_A_MESSAGE * sum(map(_size, parameters)))
    scatterer = Scatterer(model, group, replicas, min(buffer_max_size, max(share, _SMALL_MESSAGE)))
    earlier = shards.take_over()
    for parameter in parameters:
        heap.keep_freed_memory()  # So that each takes the place of the last.
        parameter.initialize()
        for each in groups:
            take_first_ranks([parameter], each)
        if parameter in shards.cuts:
            scatterer.take(parameter, shards.cuts[parameter], parameter in freeable)
            shards.holders([parameter])
        if parameter in freeable:
            scatterer.free(parameter)
    for each in groups:
        take_first_ranks(model.buffers(), each)
    scatterer.average_whole([each for each in parameters if each not in shards.cuts])
    if earlier is not None:
        optimizer.set_state_dict(earlier)
    if share_norms(model, norms_group := group if replicas is None else checked_group(None)):
        roll_call.wait_by(norms_group, scatterer.gatherer.wait_at)
    return scatterer


def _together(groups: Sequence[Group]) -> contextlib.ExitStack:
    """A failure reaches every rank of the grid, by way of one group and then the other."""
    stack = contextlib.ExitStack()
    for each in groups:
        stack.enter_context(together(each))
    return stack


def _innermost(optimizer: Any) -> Any:
    """`fleet` hands optimizers out inside others."""
    return _innermost(optimizer._inner_opt) if hasattr(optimizer, "_inner_opt") else optimizer


def _size(parameter: Tensor) -> int:
    return math.prod(parameter.shape)


def _freeable(model: Layer, optimizer: Optimizer, segment_size: int) -> set[Parameter]:
    """All but the smallest weights, those that another optimizer may be training, and frozen
    vectors, which may be a rank's own statistics."""
    parameters, trained = model.parameters(), set(optimizer._parameter_list)
    room = max(segment_size, _MOST_KEPT_WHOLE * sum(map(_size, parameters)))
    found = set()
    for each in sorted(parameters, key=_size):
        if _size(each) <= max(min(segment_size, room), 1):
            room -= _size(each)
        elif each.ndim > 1 if each.stop_gradient else each in trained:
            found.add(each)
    return found


def _excluded_parameters(model: Layer, exclude_layer: Sequence[str | int] | None) -> set[Parameter]:
    names = [] if exclude_layer is None else exclude_layer
    if not (isinstance(names, list | tuple) and all(isinstance(x, str | int) for x in names)):
        raise TypeError(f"exclude_layer must list class names or layers' ids, got {names!r}")
    layers = [x for x in model.sublayers(True) if id(x) in names or type(x).__name__ in names]
    return {each for layer in layers for each in layer.parameters()}


def _facts_of(shards: Shards) -> list[str]:
    """What the ranks must agree on for their steps to fit together."""
    optimizer = shards.optimizer
    clips = [optimizer._option(each, "grad_clip") for each in optimizer._groups]
    return [
        type(optimizer).__name__,
        *(f"the clip {type(x).__name__}({getattr(x, 'clip_norm', '')})" for x in clips),
        *(
            f"a {'frozen' if x.stop_gradient else 'trained'} {list(x.shape)} cut at rows {cuts}"
            for x, cuts in shards.cuts.items()
        ),
    ]


def _check_options(
    level: str, offload: bool, buffer_max_size: int, segment_size: int, groups: Sequence[Group]
) -> None:
    if level not in LEVELS:
        raise ValueError(f"level must be 'os', 'os_g' or 'p_g_os', got {level!r}")
    if offload:
        raise NotImplementedError("offload is not supported: a narrow moment_dtype saves memory")
    checked_integer("buffer_max_size", buffer_max_size, at_least=1)
    checked_integer("segment_size", segment_size, at_least=0)
    if len(groups) > 1 and len(set(groups[0].ranks) & set(groups[1].ranks)) > 1:
        raise ValueError(
            f"group and dp_group may share only this rank, but are {groups[0].ranks} and "
            f"{groups[1].ranks}"
        )


def _check_clips(optimizer: Optimizer) -> None:
    for clip in filter(None, (optimizer._option(each, "grad_clip") for each in optimizer._groups)):
        if getattr(type(clip), "_dygraph_clip", None) not in _BUILT_IN_CLIPS:
            raise NotImplementedError(
                f"{type(clip).__name__} clips in a way of its own, and would see only one rank's "
                "rows of each gradient: use a built-in clip, or level 'os'"
            )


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
    if cut := [each.name for each in model.parameters() if is_cut(each)]:
        raise NotImplementedError(
            f"{cut[0]} is cut among tensor-parallel ranks: save with distributed.save_state_dict"
        )
    groups = [model.group if isinstance(model, DataParallel) else checked_group(None)]
    groups = list(model.groups) if isinstance(model, ShardedModel) else groups
    states: dict[str, Any] = {".pdmodel": _whole_weights(model, groups[0])}
    if optimizer is not None:
        shards = _innermost(optimizer)._shards
        states[".pdopt"] = optimizer.state_dict() if shards is None else whole_state(shards)
    with _together(groups):
        if not any(each.rank for each in groups):
            save_together(os.path.join(output, "model"), states)


def _whole_weights(model: Layer, group: Group) -> dict[str, Any]:
    """Freed weights are joined one at a time, and only the first rank keeps them, on the host."""
    state, wholes = model.state_dict(), dict[Tensor, Tensor]()
    for key, each in state.items():
        if (piece := piece_of(each)) is not None and piece.is_freed:
            if each not in wholes:
                values = piece.joined(piece.group)
                wholes[each] = wrap(values.new_empty(0) if group.rank else values.cpu())
                wholes[each].name = each.name
            state[key] = wholes[each]
    return state
