"""`paddle.optimizer`."""

from oarlock.optimizer import lr
from oarlock.optimizer.adam import Adam, Adamax, AdamW, Lamb, NAdam, RAdam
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
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSProp",
    "lr",
]
