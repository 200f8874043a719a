"""Operators for detection and other vision models."""

from oarlock.vision.ops.blocks import ConvNormActivation

__all__ = [
    "ConvNormActivation",
]
