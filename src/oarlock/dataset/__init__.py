"""The older datasets, which are readers: functions that return an iterator of samples."""

from oarlock.dataset import cifar, common, mnist

__all__ = ["cifar", "common", "mnist"]
