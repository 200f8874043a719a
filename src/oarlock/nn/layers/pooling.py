"""Pooling layers. `nn.functional` describes their arguments."""

from __future__ import annotations

from oarlock.nn import functional as F
from oarlock.nn.functional.pooling import OutputSize, Padding, PerAxis
from oarlock.nn.layers.settings import Configured


class MaxPool1D(Configured, function=F.max_pool1d):
    """The maximum of each window of a sequence."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
        )


class MaxPool2D(Configured, function=F.max_pool2d):
    """The maximum of each window of an image."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class AvgPool1D(Configured, function=F.avg_pool1d):
    """The mean of each window of a sequence."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            exclusive=exclusive,
            ceil_mode=ceil_mode,
        )


class AvgPool2D(Configured, function=F.avg_pool2d):
    """The mean of each window of an image."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format,
        )


class AdaptiveAvgPool1D(Configured, function=F.adaptive_avg_pool1d):
    """Averages a sequence down to `output_size`."""

    def __init__(self, output_size: OutputSize, name: str | None = None) -> None:
        super().__init__(output_size=output_size)


class AdaptiveAvgPool2D(Configured, function=F.adaptive_avg_pool2d):
    """Averages an image down to `output_size`."""

    def __init__(
        self, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, data_format=data_format)


class AdaptiveMaxPool1D(Configured, function=F.adaptive_max_pool1d):
    """Reduces a sequence to `output_size` by taking maxima."""

    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, return_mask=return_mask)


class AdaptiveMaxPool2D(Configured, function=F.adaptive_max_pool2d):
    """Reduces an image to `output_size` by taking maxima."""

    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, return_mask=return_mask)
