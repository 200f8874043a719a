"""`DistributedStrategy`: the settings of a job, of which only data parallelism's can be changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.core.errors import checked_integer

_HONOURED = {
    "find_unused_parameters": False,
    "fuse_grad_size_in_MB": 32,
    "last_comm_group_size_MB": 1.0,
    "sync_batch_norm": False,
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
# What to use in place of each switch that must stay off.
_REFUSED = {
    "amp": "paddle.amp",
    "gradient_merge": "DataParallel.no_sync",
    "lamb": "paddle.optimizer.Lamb",
    "sharding": "distributed.sharding.group_sharded_parallel",
} | dict.fromkeys(
    (
        *("adaptive_localsgd", "asp", "auto", "dgc", "elastic", "fp16_allreduce", "heter_ccl_mode"),
        *("lars", "localsgd", "pipeline", "qat", "semi_auto", "tensor_parallel"),
    ),
    "plain data parallelism",
)
_OTHER_DEGREES = ("mp_degree", "pp_degree", "sharding_degree", "sep_degree", "ep_degree")


class DistributedStrategy:
    """Turning on anything but data parallelism is an error. A `dp_degree` of -1 is all ranks."""

    find_unused_parameters: bool
    fuse_grad_size_in_MB: float
    last_comm_group_size_MB: float
    sync_batch_norm: bool
    hybrid_configs: dict[str, Any]

    def __init__(self) -> None:
        vars(self).update(_HONOURED | _HINTS | dict.fromkeys(_REFUSED, False))
        vars(self)["hybrid_configs"] = {"dp_degree": -1} | dict.fromkeys(_OTHER_DEGREES, 1)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "hybrid_configs":
            value = checked_degrees(self.hybrid_configs | dict(value))
        elif name in _REFUSED and value:
            raise NotImplementedError(f"strategy.{name} is not supported: use {_REFUSED[name]}")
        # A switch's own settings mean nothing while it is off.
        elif name not in vars(self) and name.removesuffix("_configs") not in _REFUSED:
            raise AttributeError(f"DistributedStrategy has no setting {name!r}")
        vars(self)[name] = value

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in (*_HONOURED, "hybrid_configs"))
        return f"DistributedStrategy({', '.join(shown)})"


def checked_degrees(configs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns `hybrid_configs`, unless they split the ranks along another axis than the data's."""
    checked_integer("dp_degree", configs["dp_degree"], at_least=-1)
    for name, degree in configs.items():
        if name.endswith("_degree") and name != "dp_degree" and degree != 1:
            instead = _REFUSED["sharding" if name == "sharding_degree" else "pipeline"]
            raise NotImplementedError(f"{name} must be 1, got {degree!r}: use {instead}")
    return configs
