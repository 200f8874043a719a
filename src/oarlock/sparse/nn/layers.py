"""The layers of `paddle.sparse.nn`."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from oarlock import nn
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.nn.initializer import Normal
from oarlock.nn.parameters import AttrLike
from oarlock.ops.padding_spec import per_axis
from oarlock.sparse.creation import checked
from oarlock.sparse.nn import functional as F
from oarlock.sparse.nn.windows import convolve, grid_of


class ReLU(nn.Layer):
    """`relu` of each entry."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)


class ReLU6(ReLU):
    """`relu6` of each entry."""

    def forward(self, x: Tensor) -> Tensor:
        return F.relu6(x)


class LeakyReLU(nn.Layer):
    """`leaky_relu` of each entry."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self._negative_slope)


class Softmax(nn.Layer):
    """`functional.softmax`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x, self._axis)


class MaxPool3D(nn.Layer):
    """`functional.max_pool3d`. As in Paddle, it gives no mask whatever `return_mask` says."""

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NDHWC",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._options = kernel_size, stride, padding, ceil_mode, data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool3d(x, *self._options)


def _rows_of(x: Tensor) -> Tensor:
    if checked(x).dense_dim() != 1:
        raise ValueError(f"the channels must be the one dense axis, and x has {x.dense_dim()}")
    return x.values()


class SyncBatchNorm(nn.SyncBatchNorm):
    """`BatchNorm`, with the statistics of every process's entries."""

    def forward(self, x: Tensor) -> Tensor:
        return checked(x).like(super().forward(_rows_of(x)))


class BatchNorm(nn.BatchNorm1D):
    """Batch norm of the entries, whose one dense axis is the channels. Empty cells do not count."""

    _synchronised = SyncBatchNorm

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NDHWC",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        if data_format not in ("NDHWC", "NHWC"):
            raise ValueError(f"data_format must be 'NDHWC' or 'NHWC', got {data_format!r}")
        super().__init__(
            num_features, momentum, epsilon, weight_attr, bias_attr, None, use_global_stats
        )

    def forward(self, input: Tensor) -> Tensor:
        return checked(input).like(super().forward(_rows_of(input)))


class _Conv(nn.Layer):
    _rank: ClassVar[int]
    _keeps_cells: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        if padding_mode != "zeros" or groups != 1 or weight_attr is False:
            raise ValueError("a sparse convolution has a weight, one group and zeros as padding")
        self._in_channels = checked_integer("in_channels", in_channels, at_least=1)
        self._out_channels = checked_integer("out_channels", out_channels, at_least=1)
        self._kernel_size = list(per_axis(kernel_size, self._rank, "kernel_size"))
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._data_format = data_format or f"N{'DHW'[-self._rank :]}C"
        spread = Normal(0.0, (2 / in_channels / math.prod(self._kernel_size)) ** 0.5)
        self.weight = self.create_parameter(
            [*self._kernel_size, in_channels, out_channels], weight_attr, default_initializer=spread
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        grid = grid_of(x, self._rank, self._data_format)
        geometry = self._stride, self._padding, self._dilation
        return convolve(grid, self.weight, self.bias, geometry, 1, self._keeps_cells)


class _SubmConv(_Conv):
    """`key` and `backend` are hints."""

    _keeps_cells = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        key: str | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
        backend: str | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation, groups, padding_mode
        super().__init__(in_channels, out_channels, *geometry, weight_attr, bias_attr, data_format)


class Conv2D(_Conv):
    """`functional.conv2d`, with its weight and bias."""

    _rank = 2


class Conv3D(_Conv):
    """`functional.conv3d`, with its weight and bias."""

    _rank = 3


class SubmConv2D(_SubmConv):
    """`functional.subm_conv2d`, with its weight and bias."""

    _rank = 2


class SubmConv3D(_SubmConv):
    """`functional.subm_conv3d`, with its weight and bias."""

    _rank = 3
