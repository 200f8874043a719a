"""`paddle.optimizer`."""

from oarlock.optimizer import lr
from oarlock.optimizer.adam import Adam, AdamW
from oarlock.optimizer.optimizer import Optimizer
from oarlock.optimizer.sgd import SGD, Momentum

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "lr"]
