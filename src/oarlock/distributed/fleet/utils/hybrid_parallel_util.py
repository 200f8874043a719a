"""What `fleet`'s wrappers do, for scripts that do it by hand."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oarlock import ops
from oarlock.core.access import piece_of
from oarlock.core.dispatch import active_mode
from oarlock.core.parameter import Parameter, reducers_of
from oarlock.core.processes import ROLES, Group, checked_group
from oarlock.core.spread import mark_as_shared
from oarlock.distributed.checks import require_eager
from oarlock.distributed.fleet.base import topology
from oarlock.distributed.fleet.base.topology import HybridCommunicateGroup
from oarlock.distributed.fleet.inputs import share_inputs
from oarlock.distributed.fleet.optimizers import obtain_optimizer_parameters_list
from oarlock.distributed.parallel import copy_from_first_rank
from oarlock.distributed.reducer import Reducer
from oarlock.nn import Layer
from oarlock.ops.collectives import new_receipt

__all__ = [
    "broadcast_dp_parameters",
    "broadcast_input_data",
    "broadcast_mp_parameters",
    "broadcast_sharding_parameters",
    "fused_allreduce_gradients",
    "fused_allreduce_gradients_with_group",
    "obtain_optimizer_parameters_list",
]

_BUCKET_BYTES = 2**25


def fused_allreduce_gradients(
    parameter_list: Iterable[Parameter], hcg: HybridCommunicateGroup | None
) -> None:
    """Replaces each gradient by its mean over the ranks that have the same weights."""
    hcg = hcg or topology.current()
    fused_allreduce_gradients_with_group(parameter_list, None if hcg is None else hcg.replicas)


def fused_allreduce_gradients_with_group(
    parameter_list: Iterable[Parameter],
    group: Group | None,
    bucket_size: int = _BUCKET_BYTES,
    scale: float | None = None,
) -> None:
    """Replaces each gradient by `scale` times its sum over the group, or by default by its mean."""
    group, parameters = checked_group(group), list(dict.fromkeys(parameter_list))
    if group is ROLES.get("model") and group.nranks > 1:  # They hold the same rows of a gradient.
        scale = 1 / group.nranks if scale is None else scale
    else:  # A sharded gradient was averaged on its way to its owner.
        parameters = [each for each in parameters if piece_of(each) is None]
    if scale is not None:
        for each in parameters:
            if each.trainable and each.grad is not None:
                ops.all_reduce_(each.grad, new_receipt(), "sum", group.id)
                if scale != 1:
                    each.grad.scale_(scale)
    elif group.nranks > 1 and parameters:
        _average(parameters, group, bucket_size)


def _average(parameters: list[Parameter], group: Group, bucket_bytes: int) -> None:
    reducer = next((x for x in reducers_of(parameters) if x.serves(parameters, group)), None)
    if reducer is None:
        require_eager("averaging anything but a whole DataParallel's gradients")
        reducer = Reducer(parameters, group, bucket_bytes, bucket_bytes)
    if active_mode().is_recording:
        reducer.record(even_if_paused=True)
    else:
        reducer.finish()


def broadcast_input_data(hcg: HybridCommunicateGroup, *inputs: Any, **kwargs: Any) -> Any:
    """Gives the tensors the values of the model group's first rank, and returns the arguments."""
    share_inputs([inputs, kwargs], hcg.get_model_parallel_group())
    return inputs, kwargs


def broadcast_mp_parameters(
    model: Layer, hcg: HybridCommunicateGroup, fuse_params: bool = True
) -> None:
    """Gives the model group its first rank's weights and buffers, except those that it cuts."""
    mark_as_shared([*model.parameters(), *model.buffers()], hcg.get_model_parallel_group())
    copy_from_first_rank(model, hcg.get_model_parallel_group(), _BUCKET_BYTES)


def broadcast_dp_parameters(
    model: Layer, hcg: HybridCommunicateGroup, fuse_params: bool = True
) -> None:
    """Gives the data group its first rank's weights and buffers."""
    copy_from_first_rank(model, hcg.get_data_parallel_group(), _BUCKET_BYTES)


def broadcast_sharding_parameters(
    model: Layer, hcg: HybridCommunicateGroup, fuse_params: bool = True
) -> None:
    """Gives the sharding group its first rank's weights and buffers."""
    copy_from_first_rank(model, hcg.get_sharding_parallel_group(), _BUCKET_BYTES)
