"""Readers of CIFAR, from Paddle's cache. A sample is 3072 floats from 0 to 1, and an int."""

from __future__ import annotations

import itertools

import numpy as np

from oarlock.reader import Reader
from oarlock.vision.datasets import Cifar10, Cifar100


def train10(cycle: bool = False) -> Reader:
    """CIFAR-10's training samples, over and over if `cycle`."""
    return _reader(Cifar10, "train", cycle)


def test10(cycle: bool = False) -> Reader:
    """CIFAR-10's test samples, over and over if `cycle`."""
    return _reader(Cifar10, "test", cycle)


def train100() -> Reader:
    """CIFAR-100's training samples."""
    return _reader(Cifar100, "train")


def test100() -> Reader:
    """CIFAR-100's test samples."""
    return _reader(Cifar100, "test")


def _reader(kind: type[Cifar10], mode: str, cycle: bool = False) -> Reader:
    samples = kind(mode=mode, backend="cv2").data
    return lambda: (
        (pixels / np.float32(255), int(label))
        for pixels, label in (itertools.cycle(samples) if cycle else samples)
    )
