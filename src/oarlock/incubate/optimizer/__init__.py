"""`paddle.incubate.optimizer`."""

from oarlock.incubate.optimizer.model_average import ModelAverage

__all__ = ["ModelAverage"]
