"""Convolution. A weight is [out channels, in channels / groups, *window]."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.ops.layouts import is_channels_last


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Convolves sequences. See `conv2d`."""
    return _convolve(1, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Convolves images. `padding` is 'SAME', 'VALID', or cells for each axis or each side.

    As in Paddle, the bias is added by a separate op, so a float32 bias gives a float32 result
    under `auto_cast`.
    """
    return _convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Convolves volumes. See `conv2d`."""
    return _convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format)


def _convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_format: str,
) -> Tensor:
    if not x.ndim == weight.ndim == rank + 2:
        raise ValueError(
            f"conv{rank}d needs a {rank + 2}-D input and weight, "
            f"got shapes {list(x.shape)} and {list(weight.shape)}"
        )
    channels_last = is_channels_last(data_format, rank)
    groups = checked_integer("groups", groups, at_least=1)
    is_depthwise = groups > 1 and weight.shape[1] == 1
    convolve = ops.conv3d if rank == 3 else ops.depthwise_conv2d if is_depthwise else ops.conv2d
    result = convolve(x, weight, stride, padding, dilation, groups, channels_last)
    if bias is None:
        return result
    if bias.shape != weight.shape[:1]:
        raise ValueError(f"the bias must have shape [{weight.shape[0]}], got {list(bias.shape)}")
    return result + (bias if channels_last else bias.reshape([-1] + [1] * rank))
