"""`paddle.distributed.sharding`: state, gradients and weights, shared out among processes."""

from oarlock.distributed.sharding.api import group_sharded_parallel, save_group_sharded_model

__all__ = ["group_sharded_parallel", "save_group_sharded_model"]
