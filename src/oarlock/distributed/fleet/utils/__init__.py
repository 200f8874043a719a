"""`paddle.distributed.fleet.utils`."""

from oarlock.distributed.fleet.recompute import recompute
from oarlock.distributed.fleet.utils import hybrid_parallel_util

__all__ = ["hybrid_parallel_util", "recompute"]
