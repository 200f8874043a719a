"""The convolutions of `static.nn`, which make their own parameters at each call."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from oarlock import ops
from oarlock.core import names
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.initializer import Normal
from oarlock.nn.parameters import AttrLike, new_parameter
from oarlock.ops.layouts import is_channels_last
from oarlock.ops.padding_spec import per_axis, spatial_padding
from oarlock.static.layers import activated, known_size, new_weight


class _Convolution(NamedTuple):
    rank: int
    x: Tensor
    filters: int
    stride: Any
    padding: Any
    dilation: Any
    groups: int
    data_format: str

    @property
    def is_last(self) -> bool:
        return is_channels_last(self.data_format, self.rank)

    @property
    def channels(self) -> int:
        if self.x.ndim != self.rank + 2:
            raise ValueError(f"the input must be {self.data_format}, got {list(self.x.shape)}")
        channels = known_size(self.x, -1 if self.is_last else 1)
        if self.groups < 1 or channels % self.groups or self.filters % self.groups:
            raise ValueError(f"groups={self.groups} must divide both {channels} and {self.filters}")
        return channels

    def parameters(self, owner: str, size: Any, weight_attr: AttrLike, bias_attr: AttrLike) -> Any:
        window, channels = per_axis(size, self.rank, "filter_size"), self.channels
        spread = Normal(0.0, (2 / channels / math.prod(window)) ** 0.5)
        shape = [self.filters, channels // self.groups, *window]
        return new_weight(owner, shape, weight_attr, self.x.dtype, spread), self._bias(
            owner, bias_attr
        )

    def plain(self, owner: str, size: Any, weight_attr: AttrLike, bias_attr: AttrLike) -> Tensor:
        weight, bias = self.parameters(owner, size, weight_attr, bias_attr)
        geometry = self.stride, self.padding, self.dilation, self.groups, self.data_format
        return (F.conv2d if self.rank == 2 else F.conv3d)(self.x, weight, bias, *geometry)

    def transposed(
        self, owner: str, size: Any, output_size: Any, weight_attr: AttrLike, bias_attr: AttrLike
    ) -> Tensor:
        channels = self.channels
        window = self._window_for(output_size) if size is None else size
        shape = [channels, self.filters // self.groups, *per_axis(window, self.rank, "filter_size")]
        function: Any = F.conv2d_transpose if self.rank == 2 else F.conv3d_transpose
        return function(
            self.x,
            new_weight(owner, shape, weight_attr, self.x.dtype),
            self._bias(owner, bias_attr),
            self.stride,
            self.padding,
            groups=self.groups,
            dilation=self.dilation,
            output_size=output_size,
            data_format=self.data_format,
        )

    def _bias(self, owner: str, attr: AttrLike) -> Tensor | None:
        return new_parameter(owner, [self.filters], attr, self.x.dtype, True, None)

    def _window_for(self, output_size: Any) -> list[int]:
        if output_size is None:
            raise ValueError("give filter_size or output_size")
        sizes = [known_size(self.x, axis + 2 - self.is_last) for axis in range(self.rank)]
        named = {"output_size": output_size, "stride": self.stride, "dilation": self.dilation}
        wanted, steps, gaps = (per_axis(each, self.rank, key) for key, each in named.items())
        padding = 0 if isinstance(self.padding, str) else self.padding
        pads = spatial_padding(padding, sizes, wanted, steps, gaps, self.is_last)
        axes = zip(wanted, sizes, steps, pads, gaps, strict=True)
        return [(out - (n - 1) * step + sum(pad) - 1) // gap + 1 for out, n, step, pad, gap in axes]


def conv2d(
    input: Tensor,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """`F.conv2d` with new parameters, then `F.<act>`."""
    layer = _Convolution(2, input, num_filters, stride, padding, dilation, groups or 1, data_format)
    owner = name or names.generate("conv2d")
    return activated(layer.plain(owner, filter_size, param_attr, bias_attr), act)


def conv3d(
    input: Tensor,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """`F.conv3d` with new parameters, then `F.<act>`."""
    layer = _Convolution(3, input, num_filters, stride, padding, dilation, groups or 1, data_format)
    owner = name or names.generate("conv3d")
    return activated(layer.plain(owner, filter_size, param_attr, bias_attr), act)


def conv2d_transpose(
    input: Tensor,
    num_filters: int,
    output_size: Any = None,
    filter_size: Any = None,
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """`F.conv2d_transpose` with new parameters, then `F.<act>`. Either size gives the other."""
    layer = _Convolution(2, input, num_filters, stride, padding, dilation, groups or 1, data_format)
    owner = name or names.generate("conv2d_transpose")
    return activated(layer.transposed(owner, filter_size, output_size, param_attr, bias_attr), act)


def conv3d_transpose(
    input: Tensor,
    num_filters: int,
    output_size: Any = None,
    filter_size: Any = None,
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Tensor:
    """`F.conv3d_transpose` with new parameters, then `F.<act>`. Either size gives the other."""
    layer = _Convolution(3, input, num_filters, stride, padding, dilation, groups or 1, data_format)
    owner = name or names.generate("conv3d_transpose")
    return activated(layer.transposed(owner, filter_size, output_size, param_attr, bias_attr), act)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = 1,
    deformable_groups: int = 1,
    im2col_step: int = 1,
    weight_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Tensor:
    """`vision.ops.deform_conv2d` with new parameters. `im2col_step` is a hint."""
    layer = _Convolution(2, x, num_filters, stride, padding, dilation, groups or 1, "NCHW")
    owner = name or names.generate("deformable_conv")
    weight, bias = layer.parameters(owner, filter_size, weight_attr, bias_attr)
    steps, pads, gaps = [
        list(each) if isinstance(each, list | tuple) else [each] * 2
        for each in (stride, padding, dilation)
    ]
    result = ops.deformable_conv(
        x, offset, weight, mask, steps, pads, gaps, deformable_groups, layer.groups
    )
    return result if bias is None else result + bias.reshape([-1, 1, 1])


def row_conv(
    input: Tensor, future_context_size: int, param_attr: AttrLike = None, act: str | None = None
) -> Tensor:
    """Each step of [batch, steps, channels], as a weighted sum of itself and those that follow."""
    channels = known_size(input, -1)
    weight = new_weight(
        names.generate("row_conv"), [future_context_size + 1, channels], param_attr, input.dtype
    )
    taps, padding = weight.t().unsqueeze(1), [0, future_context_size]
    return activated(F.conv1d(input, taps, None, 1, padding, 1, channels, "NLC"), act)
