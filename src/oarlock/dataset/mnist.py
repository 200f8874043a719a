"""Readers of MNIST, from Paddle's cache. A sample is 784 floats from -1 to 1, and an int."""

from __future__ import annotations

from oarlock.reader import Reader
from oarlock.vision.datasets import MNIST


def train() -> Reader:
    """The 60,000 training samples."""
    return _reader("train")


def test() -> Reader:
    """The 10,000 test samples."""
    return _reader("test")


def _reader(mode: str) -> Reader:
    digits = MNIST(mode=mode, backend="cv2")
    return lambda: (
        (pixels / 255 * 2 - 1, label.item())
        for pixels, label in zip(digits.images, digits.labels, strict=True)
    )
