"""`paddle.distributed.sharding`: optimizer state that is shared out among the processes."""

from oarlock.distributed.sharding.api import group_sharded_parallel, save_group_sharded_model

__all__ = ["group_sharded_parallel", "save_group_sharded_model"]
