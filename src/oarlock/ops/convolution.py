"""Convolution without a bias, which Paddle adds in an op of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.errors import warn
from oarlock.core.op import Precision
from oarlock.kernels.widening import product
from oarlock.ops.padding_spec import per_axis, spatial_padding
from oarlock.ops.products import check_one_dtype

_KERNELS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}


def _convolve(
    x: torch.Tensor,
    weight: torch.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
) -> torch.Tensor:
    check_one_dtype(x, weight)
    rank = weight.ndim - 2
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    if isinstance(padding, str) and padding.upper() == "SAME" and max(dilation) > 1:
        warn("as in Paddle, padding='SAME' turns dilation off; to keep it, give padding in cells")
        dilation = (1,) * rank
    if channels_last:
        x = x.movedim(-1, 1)
    pairs = spatial_padding(padding, x.shape[2:], weight.shape[2:], stride, dilation, channels_last)
    if any(before != after for before, after in pairs):
        x = torch.nn.functional.pad(x, [cells for pair in reversed(pairs) for cells in pair])
        pairs = [(0, 0)] * rank
    even_padding = [before for before, _ in pairs]
    result = product(_KERNELS[rank], x, weight, None, stride, even_padding, dilation, groups)
    return result.movedim(1, -1) if channels_last else result


def _declare(name: str, precision: Precision) -> Callable[..., Any]:
    return internal_op(name=name, precision=precision)(_convolve)


# One kernel under Paddle's three names, because only the first is on its white list.
conv2d = _declare("conv2d", Precision.HALF)
depthwise_conv2d = _declare("depthwise_conv2d", Precision.FOLLOW)
conv3d = _declare("conv3d", Precision.FOLLOW)
