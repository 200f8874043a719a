"""`paddle.distributed.fleet.meta_parallel`: the parallel layers, and the wrappers of a model."""

from __future__ import annotations

import functools
from typing import Any

from oarlock import ops
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group
from oarlock.core.spread import is_cut, mark_as_shared
from oarlock.core.tensor import Tensor
from oarlock.distributed.fleet.base.topology import HybridCommunicateGroup
from oarlock.distributed.fleet.inputs import share_inputs
from oarlock.distributed.fleet.mp_layers import (
    ColumnParallelLinear,
    ParallelCrossEntropy,
    RowParallelLinear,
    VocabParallelEmbedding,
)
from oarlock.distributed.fleet.mp_ops import _mp_allreduce
from oarlock.distributed.fleet.strategy import DistributedStrategy
from oarlock.distributed.fleet.trackers import (
    RNGStatesTracker,
    get_rng_state_tracker,
    model_parallel_random_seed,
)
from oarlock.distributed.parallel import MEGABYTE, DataParallel, copy_from_first_rank
from oarlock.nn import Layer

__all__ = [
    "ColumnParallelLinear",
    "ParallelCrossEntropy",
    "RNGStatesTracker",
    "RowParallelLinear",
    "ShardingParallel",
    "TensorParallel",
    "VocabParallelEmbedding",
    "get_rng_state_tracker",
    "model_parallel_random_seed",
]


class ShardingParallel(DataParallel):
    """A `DataParallel` among the ranks along the data and sharding axes together."""

    def __init__(
        self,
        layers: Layer,
        hcg: HybridCommunicateGroup,
        strategy: DistributedStrategy | None = None,
    ) -> None:
        strategy = strategy or DistributedStrategy()
        super().__init__(
            layers,
            comm_buffer_size=strategy.fuse_grad_size_in_MB,
            last_comm_buffer_size=strategy.last_comm_group_size_MB,
            find_unused_parameters=strategy.find_unused_parameters,
            group=hcg.replicas,
        )


class TensorParallel(ShardingParallel):
    """It also gives the ranks that share layers the first one's uncut weights and, unless the
    strategy turns off `need_broadcast_data`, its inputs to each call."""

    def __init__(
        self,
        layers: Layer,
        hcg: HybridCommunicateGroup,
        strategy: DistributedStrategy | None = None,
    ) -> None:
        if not isinstance(layers, Layer):
            raise TypeError(f"layers must be a Layer, got {type(layers).__name__}")
        strategy, group = strategy or DistributedStrategy(), hcg.get_model_parallel_group()
        options = strategy.hybrid_configs["mp_configs"]
        if options.sync_mode not in ("broadcast", "average"):
            raise ValueError(f"sync_mode must be 'broadcast' or 'average': {options.sync_mode!r}")
        mark_as_shared([*layers.parameters(), *layers.buffers()], group)
        copy_from_first_rank(layers, group, strategy.fuse_grad_size_in_MB * MEGABYTE)
        super().__init__(layers, hcg, strategy)
        self._model_group, self._broadcasts = group, options.need_broadcast_data
        # Equal gradients keep the moments and the weights equal too.
        if options.sync_param or options.sync_grad or options.sync_moment:
            for each in layers.parameters():
                is_named = any(part in each.name for part in strategy.sync_param_name)
                if is_named and each.trainable and _has_equal_gradients(each):
                    each.register_hook(functools.partial(_agreed, group, options.sync_mode))

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._broadcasts:
            share_inputs([inputs, kwargs], self._model_group)
        return self._layers(*inputs, **kwargs)


def _has_equal_gradients(parameter: Parameter) -> bool:
    return not (is_cut(parameter) or getattr(parameter, "sequence_parallel", False))


def _agreed(group: Group, mode: str, grad: Tensor) -> Tensor:
    if grad.is_selected_rows():
        raise NotImplementedError("sync_param_name names a parameter whose gradient is sparse")
    if mode == "average":
        return _mp_allreduce(grad / group.nranks, group=group)
    return _mp_allreduce(ops.zeros_like(grad) if group.rank else grad, group=group)
