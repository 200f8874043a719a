"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from oarlock.core.dtypes import DTypeLike, get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.keywords import with_other_spellings
from oarlock.core.places import PlaceLike
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.functional.pooling import Padding, PerAxis
from oarlock.nn.initializer import Normal
from oarlock.nn.layer import Layer
from oarlock.nn.layers.settings import required
from oarlock.nn.parameters import AttrLike
from oarlock.ops.borders import PAD_MODES
from oarlock.ops.layouts import CHANNELS_FIRST, is_channels_last
from oarlock.ops.padding_spec import per_axis, spatial_padding


class _ConvNd(Layer):
    """`data_format` defaults to channels first. The weight is [out, in / groups, *kernel_size]."""

    _rank: ClassVar[int]
    _transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or get_default_dtype())
        self._in_channels = checked_integer("in_channels", in_channels, at_least=1)
        self._out_channels = checked_integer("out_channels", out_channels, at_least=0)
        self._groups = checked_integer("groups", groups, at_least=1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups=} must divide both {in_channels=} and {out_channels=}")
        modes = ("zeros", *PAD_MODES[1:])
        if padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, got {padding_mode!r}")
        self._kernel_size = list(per_axis(kernel_size, self._rank, "kernel_size"))
        self._stride = list(per_axis(stride, self._rank, "stride"))
        self._dilation = list(per_axis(dilation, self._rank, "dilation"))
        self._padding = padding.tolist() if isinstance(padding, np.ndarray) else padding
        self._padding_mode = padding_mode
        self.output_padding: PerAxis = 0
        self._data_format = data_format or CHANNELS_FIRST[self._rank]
        self._channels_last = is_channels_last(self._data_format, self._rank)
        self._channel_dim = self._rank + 1 if self._channels_last else 1

        self._param_attr, self._bias_attr = weight_attr, bias_attr
        if self._transposed:
            channels, initializer = [in_channels, out_channels // groups], None
        else:
            channels = [out_channels, in_channels // groups]
            # Paddle counts every input channel here, whatever the groups.
            initializer = Normal(0.0, (2 / in_channels / math.prod(self._kernel_size)) ** 0.5)
        self.weight = self.create_parameter(
            [*channels, *self._kernel_size],
            required(weight_attr),
            dtype,
            default_initializer=initializer,
            device=device,
        )
        self.bias = self.create_parameter(
            [out_channels], bias_attr if bias else False, dtype, is_bias=True, device=device
        )

    @with_other_spellings
    def forward(self, x: Tensor) -> Tensor:
        padding = self._padding
        if self._padding_mode != "zeros":
            x, padding = self._padded(x), 0
        return (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1](
            x,
            self.weight,
            self.bias,
            self._stride,
            padding,
            self._dilation,
            self._groups,
            self._data_format,
        )

    def _padded(self, x: Tensor) -> Tensor:
        sizes = x.shape[1:-1] if self._channels_last else x.shape[2:]
        if -1 in sizes and isinstance(self._padding, str) and max(self._stride) > 1:
            raise ValueError(f"padding={self._padding!r} in this mode needs a known image size")
        pairs = spatial_padding(
            self._padding,
            sizes,
            self._kernel_size,
            self._stride,
            self._dilation,
            self._channels_last,
        )
        amounts = [amount for pair in reversed(pairs) for amount in pair]
        return F.pad(x, amounts, self._padding_mode, data_format=self._data_format)

    def extra_repr(self) -> str:
        ones = [1] * self._rank
        usual = {
            "stride": ones,
            "padding": 0,
            "padding_mode": "zeros",
            "dilation": ones,
            "groups": 1,
        }
        settings = {
            name: getattr(self, f"_{name}") for name in ("kernel_size", *usual, "data_format")
        }
        shown = [f"{name}={value}" for name, value in settings.items() if value != usual.get(name)]
        return f"{self._in_channels}, {self._out_channels}, {', '.join(shown)}"


class Conv1D(_ConvNd):
    """A convolution over sequences, in 'NCL' (the default) or 'NLC' format.

    [N, in_channels, L] becomes [N, out_channels, l]. The sizes and first weights are as for
    `Conv2D`.
    """

    _rank = 1


class Conv2D(_ConvNd):
    """A convolution over images, in 'NCHW' (the default) or 'NHWC' format.

    [N, in_channels, H, W] becomes [N, out_channels, h, w], where, and likewise for w,

        h = (H + top + bottom - dilation * (kernel_size - 1) - 1) // stride + 1

    `kernel_size`, `stride` and `dilation` are an int or a pair. `padding` is an int, [down,
    across], [top, bottom, left, right], 'SAME' or 'VALID'. With `groups`, each group of output
    channels reads only its own group of input channels.

    The weight is [out_channels, in_channels / groups, *kernel_size] in either format. It starts
    normal, with a variance of 2 over `in_channels` times the window's area. The bias starts at
    zero, and `bias_attr=False` leaves it out.

    >>> paddle.nn.Conv2D(3, 8, 3, stride=2, padding=1)(paddle.ones([1, 3, 32, 45])).shape
    paddle.Size([1, 8, 16, 23])
    """

    _rank = 2


class Conv3D(_ConvNd):
    """A convolution over volumes, in 'NCDHW' (the default) or 'NDHWC' format."""

    _rank = 3


class _ConvTransposeNd(_ConvNd):
    """The weight is [in, out / groups, *kernel_size]. See `functional.conv2d_transpose`."""

    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            weight_attr=weight_attr,
            bias_attr=bias_attr,
            data_format=data_format,
        )
        self.output_padding = output_padding

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        """An `output_size` takes the place of the layer's `output_padding`."""
        return (F.conv1d_transpose, F.conv2d_transpose, F.conv3d_transpose)[self._rank - 1](
            x,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            self.output_padding if output_size is None else 0,
            dilation=self._dilation,
            groups=self._groups,
            output_size=output_size,
            data_format=self._data_format,
        )


class Conv1DTranspose(_ConvTransposeNd):
    """The transpose of `Conv1D`. Unlike the other two, it takes `groups` before `dilation`."""

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        geometry = (kernel_size, stride, padding, output_padding, dilation, groups)
        super().__init__(in_channels, out_channels, *geometry, weight_attr, bias_attr, data_format)


class Conv2DTranspose(_ConvTransposeNd):
    """The transpose of `Conv2D`.

    [N, in_channels, H, W] becomes [N, out_channels, h, w], where, and likewise for w,

        h = (H - 1) * stride - top - bottom + dilation * (kernel_size - 1) + 1 + output_padding

    The weight is [in_channels, out_channels / groups, *kernel_size], and starts Xavier uniform.

    >>> paddle.nn.Conv2DTranspose(8, 3, 4, stride=2, padding=1)(paddle.ones([1, 8, 5, 7])).shape
    paddle.Size([1, 3, 10, 14])
    """

    _rank = 2


class Conv3DTranspose(_ConvTransposeNd):
    """The transpose of `Conv3D`."""

    _rank = 3
