"""Pooling over sequences and images.

`stride` defaults to `kernel_size`. `padding` is 'SAME', 'VALID', one amount, one per spatial axis,
a before and an after for each, or such a pair for every axis of the input. `ceil_mode` keeps a
last, partial window. A mask holds each maximum's flat position in its channel, as int32.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from oarlock import ops
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.ops.layouts import check_spatial_rank, is_channels_last
from oarlock.ops.padding_spec import per_axis

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
# None keeps an axis at the input's size.
OutputSize: TypeAlias = int | Sequence[int | None]


def max_pool1d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """The maximum of each window of [N, C, L] input, and with `return_mask` its position."""
    windows = _sliding(1, x, kernel_size, stride, padding, ceil_mode, "NCL")
    return ops.max_pool2d_with_index(x, *windows) if return_mask else ops.pool2d(x, "max", *windows)


def max_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window of a batch of images, and with `return_mask` its position."""
    windows = _sliding(2, x, kernel_size, stride, padding, ceil_mode, data_format)
    return ops.max_pool2d_with_index(x, *windows) if return_mask else ops.pool2d(x, "max", *windows)


def avg_pool1d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window of [N, C, L] input. `exclusive` does not count the padding."""
    windows = _sliding(1, x, kernel_size, stride, padding, ceil_mode, "NCL")
    return ops.pool2d(x, "avg", *windows, exclusive)


def avg_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of a batch of images. `exclusive` does not count the padding.

    `divisor_override` multiplies each mean by `window area / divisor_override`.
    """
    windows = _sliding(2, x, kernel_size, stride, padding, ceil_mode, data_format)
    means = ops.pool2d(x, "avg", *windows, exclusive)
    if divisor_override is None:
        return means
    height, width = windows[0]
    return means * (height * width / checked_number("divisor_override", divisor_override, above=0))


def adaptive_avg_pool1d(x: Tensor, output_size: OutputSize, name: str | None = None) -> Tensor:
    """Means over `output_size` near-equal stretches of [N, C, L] input."""
    return ops.pool2d(x, "avg", *_adaptive(1, x, output_size, "NCL"))


def adaptive_avg_pool2d(
    x: Tensor, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Means over a grid of `output_size` near-equal parts of each image."""
    return ops.pool2d(x, "avg", *_adaptive(2, x, output_size, data_format))


def adaptive_max_pool1d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Maxima over `output_size` near-equal stretches of [N, C, L] input."""
    result = ops.max_pool2d_with_index(x, *_adaptive(1, x, output_size, "NCL"))
    return result if return_mask else result[0]


def adaptive_max_pool2d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Maxima over a grid of `output_size` near-equal parts of each [N, C, H, W] image."""
    result = ops.max_pool2d_with_index(x, *_adaptive(2, x, output_size, "NCHW"))
    return result if return_mask else result[0]


# The ops' shared arguments: sizes, strides, padding, ceil_mode, channels_last and adaptive.
_Windows: TypeAlias = tuple[list[Any], list[int], Padding, bool, bool, bool]


def _sliding(
    rank: int,
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    ceil_mode: bool,
    data_format: str,
) -> _Windows:
    check_spatial_rank(x.shape, rank)
    if ceil_mode and isinstance(padding, str) and padding.upper() == "VALID":
        raise ValueError("ceil_mode needs padding, so padding cannot be 'VALID'")
    window = list(per_axis(kernel_size, rank, "kernel_size"))
    strides = window if stride is None else list(per_axis(stride, rank, "stride"))
    return window, strides, padding, ceil_mode, is_channels_last(data_format, rank), False


def _adaptive(rank: int, x: Tensor, output_size: OutputSize, data_format: str) -> _Windows:
    check_spatial_rank(x.shape, rank)
    given = list(output_size) if isinstance(output_size, Sequence) else [output_size] * rank
    if len(given) != rank:
        raise ValueError(f"output_size must be one size or {rank}, got {output_size!r}")
    sizes = [None if n is None else checked_integer("output_size", n, at_least=1) for n in given]
    return sizes, [], 0, False, is_channels_last(data_format, rank), True
