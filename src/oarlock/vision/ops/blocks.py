"""A building block of convolutional networks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import nn


class ConvNormActivation(nn.Sequential):
    """A convolution that keeps the size by default, a norm and an activation.

    Either of the last two may be None. The convolution has a bias by default if there is no norm.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: Callable[..., nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[..., nn.Layer] | None = nn.ReLU,
        dilation: int = 1,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            padding = (kernel_size - 1) // 2 * dilation
        bias = norm_layer is None if bias is None else bias
        geometry = (kernel_size, stride, padding, dilation, groups)
        layers: list[nn.Layer] = [nn.Conv2D(in_channels, out_channels, *geometry, bias_attr=bias)]
        if norm_layer is not None:
            layers.append(norm_layer(out_channels))
        if activation_layer is not None:
            layers.append(activation_layer())
        super().__init__(*layers)
