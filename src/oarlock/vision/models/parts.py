"""What several families of models are built from.

Sublayers have the names, and are made in the order, that Paddle's state dicts show.
"""

from __future__ import annotations

from typing import Any

from oarlock import nn
from oarlock.core.tensor import Tensor


def chain(**layers: nn.Layer | None) -> nn.Sequential:
    """Layers that run in order, under the names given. Any that is None is left out."""
    return nn.Sequential(*((name, each) for name, each in layers.items() if each is not None))


class ConvUnit(nn.Layer):
    """A convolution that keeps the size, one level down in the state dict."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, bias: bool = False):
        super().__init__()
        self._conv = nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self._conv(x)


def divisible(channels: float) -> int:
    """The nearest multiple of 8, but no more than a tenth below `channels`."""
    rounded = max(8, int(channels + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * channels else rounded


def dropout(share: float) -> nn.Layer:
    """The older form, which scales at inference. Published weights were trained with it."""
    return nn.Dropout(share, mode="downscale_in_infer")


def uniform(fan: float) -> Any:
    """Starts a parameter within `1 / sqrt(fan)` of zero."""
    return nn.initializer.Uniform(-(fan**-0.5), fan**-0.5)
