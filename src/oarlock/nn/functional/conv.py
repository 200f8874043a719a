"""Convolution.

A weight is [out channels, in channels / groups, *window], or for a transposed convolution
[in channels, out channels / groups, *window].
"""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_integer
from oarlock.core.keywords import with_other_spellings
from oarlock.core.tensor import Tensor
from oarlock.ops.arguments import integers, plain
from oarlock.ops.layouts import is_channels_last


@with_other_spellings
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


@with_other_spellings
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

    `x` is [N, in, H, W], or [N, H, W, in] in 'NHWC' format, and `weight` is [out, in / groups,
    down, across]. `nn.Conv2D` gives the result's sizes.
    """
    return _convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format)


@with_other_spellings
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


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv1d`. See `conv2d_transpose`."""
    ends = _checked_ends(output_padding, output_size)
    return _convolve(1, x, weight, bias, stride, padding, dilation, groups, data_format, ends)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d`, so `padding` takes cells away.

    A stride leaves several sizes possible. `output_padding` adds cells to the smallest, or else
    `output_size` chooses one.
    """
    ends = _checked_ends(output_padding, output_size)
    return _convolve(2, x, weight, bias, stride, padding, dilation, groups, data_format, ends)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    output_size: Any = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv3d`. See `conv2d_transpose`."""
    ends = _checked_ends(output_padding, output_size)
    return _convolve(3, x, weight, bias, stride, padding, dilation, groups, data_format, ends)


def _checked_ends(output_padding: Any, output_size: Any) -> tuple[Any, Any]:
    if output_size is not None and any(integers(output_padding)):
        raise ValueError("give output_padding or output_size, not both")
    return plain(output_padding), plain(output_size)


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
    transposed_ends: tuple[Any, Any] | None = None,
) -> Tensor:
    if not x.ndim == weight.ndim == rank + 2:
        raise ValueError(
            f"conv{rank}d needs a {rank + 2}-D input and weight, "
            f"got shapes {list(x.shape)} and {list(weight.shape)}"
        )
    channels_last = is_channels_last(data_format, rank)
    groups = checked_integer("groups", groups, at_least=1)
    if transposed_ends:
        convolve: Any = ops.conv3d_transpose if rank == 3 else ops.conv2d_transpose
        channels = weight.shape[1] * groups
    else:
        is_depthwise = groups > 1 and weight.shape[1] == 1
        convolve = ops.conv3d if rank == 3 else ops.depthwise_conv2d if is_depthwise else ops.conv2d
        channels = weight.shape[0]
    geometry = (plain(stride), plain(padding), plain(dilation), groups, channels_last)
    result = convolve(x, weight, *geometry, *(transposed_ends or ()))
    if bias is None:
        return result
    if -1 not in (channels, *bias.shape) and bias.size not in (1, channels):
        raise ValueError(f"the bias must have shape [{channels}], got {list(bias.shape)}")
    bias = bias if bias.ndim == 1 else bias.flatten()
    return result + (bias if channels_last else bias.reshape([-1] + [1] * rank))
