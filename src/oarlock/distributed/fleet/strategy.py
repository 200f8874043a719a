"""`DistributedStrategy`: the settings of a job, of which `hybrid_configs` arrange its ranks."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any

from oarlock.core.errors import checked_integer
from oarlock.distributed.fleet.base.topology import CommunicateTopology

_HONOURED = {
    "find_unused_parameters": False,
    "fuse_grad_size_in_MB": 32,
    "last_comm_group_size_MB": 1.0,
    "sync_batch_norm": False,
    "hybrid_parallel_order": ["dp", "pp", "sharding", "sep", "cp", "mp"],
    "sync_param_name": ["embedding", "layer_norm", ".b_"],
    "tensor_parallel_configs": {"tensor_parallel_degree": 1, "tensor_init_seed": -1},
}
# These choose among Paddle's ways to one result.
_HINTS = {
    "conv_workspace_size_limit": 512,
    "cudnn_batchnorm_spatial_persistent": False,
    "cudnn_exhaustive_search": False,
    "fuse_all_reduce_ops": True,
    "fuse_grad_size_in_num": 8,
    "nccl_comm_num": 1,
    "recompute": False,
    "recompute_configs": None,
    "sync_nccl_allreduce": True,
    "use_hierarchical_allreduce": False,
    "without_graph_optimization": True,
}
_DEGREES = "the dp_degree, sharding_degree and mp_degree of hybrid_configs"
# What to use in place of each switch that must stay off.
_REFUSED = {
    "amp": "paddle.amp",
    "gradient_merge": "DataParallel.no_sync",
    "lamb": "paddle.optimizer.Lamb",
} | dict.fromkeys(
    (
        *("adaptive_localsgd", "asp", "auto", "dgc", "elastic", "fp16_allreduce", "heter_ccl_mode"),
        *("lars", "localsgd", "pipeline", "qat", "semi_auto", "sharding", "tensor_parallel"),
    ),
    _DEGREES,
)
# The topology's name for each axis.
_AXES = {"dp": "data", "sharding": "sharding", "mp": "model", "pp": "pipe", "sep": "sep"} | {
    "cp": "context",
    "ep": "expert",
    "moe_sharding": "moe_sharding",
}
_REFUSED_DEGREES = {
    "pp_degree": "pipeline parallelism",
    "ep_degree": "expert parallelism",
    "moe_sharding_degree": "expert parallelism",
    "sep_degree": "segment parallelism",
    "cp_degree": "context parallelism",
    "cp_sharding_degree": "context parallelism",
}


def _off(switches: str) -> dict[str, Any]:
    return dict.fromkeys(switches.split(), False)


# Only the first five of `mp_configs` could change a result. The rest are hints.
_OPTIONS: dict[str, dict[str, Any]] = {
    "mp_configs": {"need_broadcast_data": True, "sync_mode": "broadcast"}
    | _off("sync_param sync_grad sync_moment mp_async_allreduce mp_skip_c_identity")
    | _off("recompute_allgather mp_fused_linear_param_grad_add sp_async_reduce_scatter"),
    "sharding_configs": {"accumulate_steps": 1, "comm_buffer_size_MB": 256}
    | {"fuse_optimizer": True, "use_reduce_avg": True}
    | _off("tensor_fusion comm_overlap split_param release_gradients free_grads_in_comm")
    | _off("enable_fuse_optimizer_states"),
    "pp_configs": {"use_batch_p2p_comm": True, "sync_mode": "broadcast"}
    | _off("dp_comm_overlap delay_scale_loss enable_timer sharding_comm_overlap profiling")
    | _off("release_gradients overlap_p2p_comm clear_every_step_cache best_unbalanced_scheduler")
    | _off("enable_offload_queue enable_dynamic_shape use_dualpipev sync_param sync_moment")
    | _off("forward_backward_overlap_scheduler"),
}


class _Options:
    """One axis's settings, as attributes. No others can be added."""

    def __init__(self, defaults: Mapping[str, Any]) -> None:
        vars(self).update(defaults)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise AttributeError(f"there is no setting {name!r} among {sorted(vars(self))}")
        vars(self)[name] = value

    def __repr__(self) -> str:
        return repr(vars(self))


class DistributedStrategy:
    """Setting `hybrid_configs` changes the entries that are given. A `dp_degree` of -1 takes in
    the ranks that no other axis uses. Turning on what Oarlock lacks is an error."""

    find_unused_parameters: bool
    fuse_grad_size_in_MB: float
    last_comm_group_size_MB: float
    sync_batch_norm: bool
    hybrid_configs: dict[str, Any]
    hybrid_parallel_order: list[str]
    sync_param_name: list[str]
    tensor_parallel_configs: dict[str, int]

    def __init__(self) -> None:
        vars(self).update(copy.deepcopy(_HONOURED) | _HINTS | dict.fromkeys(_REFUSED, False))
        vars(self)["hybrid_configs"] = (
            {"dp_degree": -1}
            | dict.fromkeys(("mp_degree", "sharding_degree", *_REFUSED_DEGREES), 1)
            | _off("enable_optimizer_timer split_norm_comm")
            | {name: _Options(defaults) for name, defaults in _OPTIONS.items()}
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "hybrid_configs":
            vars(self).update(self._with_hybrid_configs(dict(value)))
            return
        if name == "tensor_parallel_configs":
            value = _updated(name, self.tensor_parallel_configs, value)
        elif name in _REFUSED and value:
            raise NotImplementedError(f"strategy.{name} is not supported: use {_REFUSED[name]}")
        # A switch's own settings mean nothing while it is off.
        elif name not in vars(self) and name.removesuffix("_configs") not in _REFUSED:
            raise AttributeError(f"DistributedStrategy has no setting {name!r}")
        vars(self)[name] = value

    def _with_hybrid_configs(self, given: dict[str, Any]) -> dict[str, Any]:
        """The settings that follow. Two of them may be given inside `hybrid_configs`."""
        settings = {"hybrid_parallel_order": list(given.pop("order", self.hybrid_parallel_order))}
        for name in _OPTIONS.keys() & given.keys():
            options = dict(vars(given[name]) if isinstance(given[name], _Options) else given[name])
            if "sync_param_name" in options:
                settings["sync_param_name"] = options.pop("sync_param_name")
            given[name] = _Options(_updated(name, vars(self.hybrid_configs[name]), options))
        configs = _updated("hybrid_configs", self.hybrid_configs, given)
        _degrees(configs)
        return settings | {"hybrid_configs": configs}

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in (*_HONOURED, "hybrid_configs"))
        return f"DistributedStrategy({', '.join(shown)})"


def _updated(name: str, settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := changes.keys() - settings.keys():
        raise ValueError(f"{name} has no entry {min(unknown)!r}: it has {sorted(settings)}")
    return settings | dict(changes)


def _degrees(configs: Mapping[str, Any]) -> dict[str, int]:
    """The length of each axis that may have one. As in Paddle, less than 1 means 1."""
    for name, feature in _REFUSED_DEGREES.items():
        if checked_integer(name, configs[name], at_least=-1) > 1:
            raise NotImplementedError(
                f"{name} must be 1, got {configs[name]}: there is no {feature}, so use {_DEGREES}"
            )
    return {
        axis: max(checked_integer(f"{axis}_degree", configs[f"{axis}_degree"], at_least=-1), 1)
        for axis in ("dp", "sharding", "mp")
    }


def topology_of(strategy: DistributedStrategy, size: int) -> CommunicateTopology:
    """How the strategy arranges so many ranks."""
    degrees, order = _degrees(strategy.hybrid_configs), list(strategy.hybrid_parallel_order)
    asked = ", ".join(f"{axis}_degree is {degree}" for axis, degree in degrees.items())
    if degrees["dp"] == 1:  # It grows to take in the ranks that no other axis uses.
        degrees["dp"] = size // math.prod(degrees.values())
    if math.prod(degrees.values()) != size:
        raise ValueError(f"{asked}, but the job has {size} processes")
    if not degrees.keys() <= set(order) <= _AXES.keys() or len(set(order)) < len(order):
        raise ValueError(
            f"the order must have 'dp', 'sharding' and 'mp', and each of {[*_AXES]} at most once, "
            f"got {order}"
        )
    return CommunicateTopology([_AXES[x] for x in order], [degrees.get(x, 1) for x in order])


def agreed_settings(strategy: DistributedStrategy, size: int) -> dict[str, Any]:
    """Those that decide which messages a rank sends, and so must be the same on all."""
    return (
        {"the arrangement": topology_of(strategy, size).lengths()}
        | {name: getattr(strategy, name) for name in _HONOURED if name != "hybrid_parallel_order"}
        | vars(strategy.hybrid_configs["mp_configs"])
    )
