"""Pooling inside boxes, and deformable convolution.

Boxes are (x1, y1, x2, y2) rows, and `boxes_num` says how many belong to each image in turn.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from oarlock import nn, ops
from oarlock.core.dtypes import get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.nn.layers.settings import Configured, required
from oarlock.nn.parameters import AttrLike

Pair: TypeAlias = int | Sequence[int]


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Pair,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Each box resampled to `output_size`, with `sampling_ratio` squared samples for each cell.

    By default there is about one sample for each pixel. `aligned` puts pixels' centres at halves.
    """
    size = _pair("output_size", output_size)
    return ops.roi_align(x, boxes, boxes_num, size, spatial_scale, sampling_ratio, aligned)


def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Pair,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Each box, rounded to whole pixels and max-pooled to `output_size`."""
    return ops.roi_pool(x, boxes, boxes_num, _pair("output_size", output_size), spatial_scale)


def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Pair,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Each box averaged to `output_size`, where `x` has separate channels for each cell."""
    return ops.psroi_pool(x, boxes, boxes_num, _pair("output_size", output_size), spatial_scale)


class _BoxPooling(Configured):
    def __init__(self, output_size: Pair, spatial_scale: float = 1.0) -> None:
        super().__init__(output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return self._call(x, boxes, boxes_num)


class RoIPool(_BoxPooling, function=roi_pool):
    """`roi_pool`."""


class PSRoIPool(_BoxPooling, function=psroi_pool):
    """`psroi_pool`."""


class RoIAlign(_BoxPooling, function=roi_align):
    """`roi_align`."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return self._call(x, boxes, boxes_num, aligned=aligned)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution whose taps move.

    At each output position, `offset` has a (y, x) pair of channels, and `mask` one channel, for
    each tap of each deformable group.
    """
    geometry = _pair("stride", stride), _pair("padding", padding, 0), _pair("dilation", dilation)
    result = ops.deformable_conv(x, offset, weight, mask, *geometry, deformable_groups, groups)
    return result if bias is None else result + bias.reshape([-1, 1, 1])


class DeformConv2D(nn.Layer):
    """`deform_conv2d`, with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        if in_channels % checked_integer("groups", groups, at_least=1) or out_channels % groups:
            raise ValueError(f"{groups} groups do not divide {in_channels} and {out_channels}")
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._deformable_groups, self._groups = deformable_groups, groups
        kernel = _pair("kernel_size", kernel_size)
        self.weight = self.create_parameter(
            [out_channels, in_channels // groups, *kernel],
            required(weight_attr),
            default_initializer=nn.initializer.Normal(
                0.0, math.sqrt(2 / (math.prod(kernel) * in_channels))
            ),
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        geometry = (self._stride, self._padding, self._dilation)
        groups = (self._deformable_groups, self._groups)
        return deform_conv2d(x, offset, self.weight, self.bias, *geometry, *groups, mask)


def _pair(name: str, value: Pair, at_least: int = 1) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value, value]
    if len(values) != 2:
        raise ValueError(f"{name} must be one integer or two, got {value!r}")
    return [checked_integer(name, each, at_least=at_least) for each in values]
