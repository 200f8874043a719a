"""Pooling layers. `nn.functional` describes their arguments."""

from __future__ import annotations

from typing import Any, ClassVar

from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.functional.pooling import OutputSize, Padding, PerAxis
from oarlock.nn.layers.settings import Configured, ConfiguredOnInput
from oarlock.ops.layouts import CHANNELS_FIRST


class _Pool(Configured):
    """A pool whose `data_format` defaults to channels first."""

    _rank: ClassVar[int]


class MaxPool1D(ConfiguredOnInput, function=F.max_pool1d):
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


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format or CHANNELS_FIRST[self._rank],
        )


class MaxPool2D(_MaxPool, function=F.max_pool2d):
    """The maximum of each window of an image.

    `stride` defaults to `kernel_size`. A height H becomes `(H + top + bottom - kernel_size) /
    stride + 1`, rounded down, or up with `ceil_mode`. `return_mask` also gives each maximum's flat
    position in its image.

    >>> paddle.nn.MaxPool2D(2, ceil_mode=True)(paddle.ones([1, 3, 5, 8])).shape
    paddle.Size([1, 3, 3, 4])
    """

    _rank = 2


class MaxPool3D(_MaxPool, function=F.max_pool3d):
    """The maximum of each window of a volume."""

    _rank = 3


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


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor=divisor_override,
            data_format=data_format or CHANNELS_FIRST[self._rank],
        )


class AvgPool2D(_AvgPool, function=F.avg_pool2d):
    """The mean of each window of an image.

    The sizes are as for `MaxPool2D`. With `exclusive`, the default, padding does not count towards
    a mean.
    """

    _rank = 2


class AvgPool3D(_AvgPool, function=F.avg_pool3d):
    """The mean of each window of a volume."""

    _rank = 3


class _LPPool(_Pool):
    def __init__(
        self,
        norm_type: float,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            norm_type=norm_type,
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            ceil_mode=ceil_mode,
            data_format=data_format or CHANNELS_FIRST[self._rank],
        )


class LPPool1D(_LPPool, function=F.lp_pool1d):
    """The power sum of each window of a sequence."""

    _rank = 1


class LPPool2D(_LPPool, function=F.lp_pool2d):
    """The power sum of each window of an image."""

    _rank = 2


class AdaptiveAvgPool1D(ConfiguredOnInput, function=F.adaptive_avg_pool1d):
    """Averages a sequence down to `output_size`."""

    def __init__(self, output_size: OutputSize, name: str | None = None) -> None:
        super().__init__(output_size=output_size)


class _AdaptiveAvgPool(_Pool):
    def __init__(
        self, output_size: OutputSize, data_format: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(
            _output_size=output_size, _data_format=data_format or CHANNELS_FIRST[self._rank]
        )


class AdaptiveAvgPool2D(_AdaptiveAvgPool, function=F.adaptive_avg_pool2d):
    """Averages an image down to `output_size`.

    That is an int or a pair, in which None keeps a size. Of `h` rows, row `i` is the mean of the
    input's from `floor(i * H / h)` up to `ceil((i + 1) * H / h)`.

    >>> paddle.nn.AdaptiveAvgPool2D([1, None])(paddle.ones([2, 3, 7, 9])).shape
    paddle.Size([2, 3, 1, 9])
    """

    _rank = 2


class AdaptiveAvgPool3D(_AdaptiveAvgPool, function=F.adaptive_avg_pool3d):
    """Averages a volume down to `output_size`."""

    _rank = 3


class AdaptiveMaxPool1D(ConfiguredOnInput, function=F.adaptive_max_pool1d):
    """Reduces a sequence to `output_size` by taking maxima."""

    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, return_mask=return_mask)


class _AdaptiveMaxPool(Configured):
    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(_output_size=output_size, _return_mask=return_mask)


class AdaptiveMaxPool2D(_AdaptiveMaxPool, function=F.adaptive_max_pool2d):
    """Reduces an image to `output_size` by taking maxima."""


class AdaptiveMaxPool3D(_AdaptiveMaxPool, function=F.adaptive_max_pool3d):
    """Reduces a volume to `output_size` by taking maxima."""


class _FractionalMaxPool(Configured):
    def __init__(
        self,
        output_size: OutputSize,
        kernel_size: PerAxis | None = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            _output_size=output_size,
            _kernel_size=kernel_size,
            _random_u=random_u,
            _return_mask=return_mask,
        )


class FractionalMaxPool2D(_FractionalMaxPool, function=F.fractional_max_pool2d):
    """The maxima of unevenly spaced windows of an image."""


class FractionalMaxPool3D(_FractionalMaxPool, function=F.fractional_max_pool3d):
    """The maxima of unevenly spaced windows of a volume."""


class _MaxUnPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        data_format: str | None = None,
        output_size: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            ksize=kernel_size,
            stride=stride,
            padding=padding,
            data_format=data_format or CHANNELS_FIRST[self._rank],
            output_size=output_size,
        )

    def forward(self, x: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        return self._call(x, indices, **{} if output_size is None else {"output_size": output_size})


class MaxUnPool1D(_MaxUnPool, function=F.max_unpool1d):
    """Puts the maxima of a sequence back in their places."""

    _rank = 1


class MaxUnPool2D(_MaxUnPool, function=F.max_unpool2d):
    """Puts the maxima of an image back in their places."""

    _rank = 2


class MaxUnPool3D(_MaxUnPool, function=F.max_unpool3d):
    """Puts the maxima of a volume back in their places."""

    _rank = 3
