"""`paddle.distributed`."""

from oarlock.distributed import fleet

__all__ = ["fleet"]
