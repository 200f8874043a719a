"""`paddle.incubate`: what Paddle has not yet moved into its main packages."""

from oarlock.incubate import nn, optimizer
from oarlock.incubate.optimizer import ModelAverage

__all__ = ["ModelAverage", "nn", "optimizer"]
