"""`paddle.distributed.fleet.utils`."""

from oarlock.distributed.fleet.recompute import recompute

__all__ = ["recompute"]
