"""Datasets of images, read from local files."""

from oarlock.vision.datasets.folder import DatasetFolder, ImageFolder
from oarlock.vision.datasets.standard import MNIST, Cifar10, Cifar100, FashionMNIST

__all__ = ["MNIST", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "ImageFolder"]
