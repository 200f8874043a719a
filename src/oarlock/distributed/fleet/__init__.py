"""`paddle.distributed.fleet`."""

from oarlock.distributed.fleet import recompute, utils

__all__ = ["recompute", "utils"]
