"""Paddle's wrappers of an optimizer and a scaler. Here those know how their tensors are spread, so
a wrapper only tells them, and passes everything on."""

from __future__ import annotations

from typing import Any

from oarlock.core.parameter import Parameter, reducers_of
from oarlock.core.spread import mark_as_shared
from oarlock.distributed.fleet.base.topology import HybridCommunicateGroup
from oarlock.distributed.fleet.meta_parallel import ShardingParallel
from oarlock.distributed.fleet.strategy import DistributedStrategy
from oarlock.distributed.sharding.api import shard_optimizer
from oarlock.nn import ParameterList


class WrappedOptimizer:
    """Passes everything on to `_inner_opt`, which trainers read."""

    _inner_opt: Any

    def __init__(self, optimizer: Any) -> None:
        vars(self)["_inner_opt"] = optimizer

    def __getattr__(self, name: str) -> Any:
        if name == "_inner_opt":  # A copy has none at first.
            raise AttributeError(name)
        return getattr(self._inner_opt, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(vars(self)["_inner_opt"], name, value)


class HybridParallelOptimizer:
    """The optimizer, with its state shared out along the sharding axis, in a `WrappedOptimizer`.

    Nothing is an instance of this, as trainers would then reduce the gradients a second time.
    """

    def __new__(
        cls,
        optimizer: Any,
        hcg: HybridCommunicateGroup,
        strategy: DistributedStrategy | None = None,
    ) -> Any:
        inner = optimizer
        while isinstance(inner, WrappedOptimizer):
            inner = inner._inner_opt
        parameters = obtain_optimizer_parameters_list(inner)
        mark_as_shared(parameters, hcg.get_model_parallel_group())
        # Paddle's optimizer averages the gradients itself, so its model needs no wrapper.
        if hcg.replicas.nranks > 1 and not reducers_of(parameters) and inner._shards is None:
            ShardingParallel(ParameterList(parameters), hcg, strategy)
        if hcg.get_sharding_parallel_world_size() > 1 and inner._shards is None:
            shard_optimizer(inner, hcg.get_sharding_parallel_group())
        return WrappedOptimizer(optimizer)


DygraphShardingOptimizer = DygraphShardingOptimizerV2 = HybridParallelOptimizer


class GroupShardedScaler:
    """The scaler itself."""

    def __new__(cls, scaler: Any) -> Any:
        return scaler


def obtain_optimizer_parameters_list(optimizer: Any) -> list[Parameter]:
    """The parameters of all its groups."""
    return list(optimizer._parameter_list or ())
