"""`paddle.optimizer`."""

from oarlock.optimizer import lr
from oarlock.optimizer.adam import Adam, Adamax, AdamW, Lamb, NAdam, RAdam
from oarlock.optimizer.adaptive import Adadelta, Adagrad, RMSProp
from oarlock.optimizer.asgd import ASGD
from oarlock.optimizer.lbfgs import LBFGS
from oarlock.optimizer.optimizer import Optimizer
from oarlock.optimizer.rprop import Rprop
from oarlock.optimizer.sgd import SGD, Momentum

__all__ = [
    "ASGD",
    "LBFGS",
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
    "Rprop",
    "lr",
]
