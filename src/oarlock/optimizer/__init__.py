"""`paddle.optimizer`."""

from oarlock.optimizer import lr
from oarlock.optimizer.adam import Adam, Adamax, AdamW, Lamb
from oarlock.optimizer.adaptive import Adadelta, Adagrad, RMSProp
from oarlock.optimizer.optimizer import Optimizer
from oarlock.optimizer.sgd import SGD, Momentum

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "Optimizer",
    "RMSProp",
    "lr",
]
