"""Pooling over sequences, images and volumes.

`stride` defaults to `kernel_size`. `padding` is 'SAME', 'VALID', one amount, one per spatial axis,
a before and an after for each, or such a pair for every axis of the input. `ceil_mode` keeps a
last, partial window. A mask holds each maximum's flat position in its channel, as int32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.core.keywords import with_other_spellings
from oarlock.core.tensor import Tensor
from oarlock.ops.arguments import plain
from oarlock.ops.layouts import check_spatial_rank, is_channels_last
from oarlock.ops.padding_spec import per_axis

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
# None keeps an axis at the input's size.
OutputSize: TypeAlias = int | Sequence[int | Tensor | None] | Tensor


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
    windows = sliding_windows(1, x, kernel_size, stride, padding, ceil_mode, "NCL")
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
    windows = sliding_windows(2, x, kernel_size, stride, padding, ceil_mode, data_format)
    return ops.max_pool2d_with_index(x, *windows) if return_mask else ops.pool2d(x, "max", *windows)


def max_pool3d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """The maximum of each window of a batch of volumes, and with `return_mask` its position."""
    windows = sliding_windows(3, x, kernel_size, stride, padding, ceil_mode, data_format)
    return ops.max_pool3d_with_index(x, *windows) if return_mask else ops.pool3d(x, "max", *windows)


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
    windows = sliding_windows(1, x, kernel_size, stride, padding, ceil_mode, "NCL")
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
    windows = sliding_windows(2, x, kernel_size, stride, padding, ceil_mode, data_format)
    return _overridden(ops.pool2d(x, "avg", *windows, exclusive), windows, divisor_override)


def avg_pool3d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`avg_pool2d`, for a batch of volumes."""
    windows = sliding_windows(3, x, kernel_size, stride, padding, ceil_mode, data_format)
    return _overridden(ops.pool3d(x, "avg", *windows, exclusive), windows, divisor_override)


@with_other_spellings
def lp_pool1d(
    x: Tensor,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`lp_pool2d`, for a batch of sequences."""
    return _norms(1, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)


@with_other_spellings
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Each window's `sum(x ** norm_type) ** (1 / norm_type)`, or for infinity its maximum."""
    return _norms(2, x, norm_type, kernel_size, stride, padding, ceil_mode, data_format)


@with_other_spellings
def adaptive_avg_pool1d(x: Tensor, output_size: OutputSize, name: str | None = None) -> Tensor:
    """Means over `output_size` near-equal stretches of [N, C, L] input."""
    return ops.pool2d(x, "avg", *adaptive_windows(1, x, output_size, "NCL"))


@with_other_spellings
def adaptive_avg_pool2d(
    x: Tensor, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Means over a grid of `output_size` near-equal parts of each image."""
    return ops.pool2d(x, "avg", *adaptive_windows(2, x, output_size, data_format))


@with_other_spellings
def adaptive_avg_pool3d(
    x: Tensor, output_size: OutputSize, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """Means over a grid of `output_size` near-equal parts of each volume."""
    return ops.pool3d(x, "avg", *adaptive_windows(3, x, output_size, data_format))


@with_other_spellings
def adaptive_max_pool1d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Maxima over `output_size` near-equal stretches of [N, C, L] input."""
    result = ops.max_pool2d_with_index(x, *adaptive_windows(1, x, output_size, "NCL"))
    return result if return_mask else result[0]


@with_other_spellings
def adaptive_max_pool2d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Maxima over a grid of `output_size` near-equal parts of each [N, C, H, W] image."""
    result = ops.max_pool2d_with_index(x, *adaptive_windows(2, x, output_size, "NCHW"))
    return result if return_mask else result[0]


@with_other_spellings
def adaptive_max_pool3d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Maxima over a grid of `output_size` near-equal parts of each [N, C, D, H, W] volume."""
    result = ops.max_pool3d_with_index(x, *adaptive_windows(3, x, output_size, "NCDHW"))
    return result if return_mask else result[0]


# The ops' shared arguments: sizes, strides, padding, ceil_mode, channels_last and adaptive.
_Windows: TypeAlias = tuple[list[Any], list[int], Padding, bool, bool, bool]


def sliding_windows(
    rank: int,
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    ceil_mode: bool,
    data_format: str,
) -> _Windows:
    """The ops' arguments for windows of one size, once they are found valid."""
    check_spatial_rank(x.shape, rank)
    if ceil_mode and isinstance(padding, str) and padding.upper() == "VALID":
        raise ValueError("ceil_mode needs padding, so padding cannot be 'VALID'")
    window = list(per_axis(kernel_size, rank, "kernel_size"))
    strides = window if stride is None else list(per_axis(stride, rank, "stride"))
    return window, strides, plain(padding), ceil_mode, is_channels_last(data_format, rank), False


def adaptive_windows(rank: int, x: Tensor, output_size: OutputSize, data_format: str) -> _Windows:
    """The ops' arguments for as many windows as `output_size` says."""
    check_spatial_rank(x.shape, rank)
    sizes = (
        output_size.flatten().unbind() if isinstance(output_size, Tensor) else plain(output_size)
    )
    sizes = sizes if isinstance(sizes, list) else [sizes]
    if len(sizes) not in (1, rank):
        raise ValueError(f"output_size must be one size or {rank}, got {output_size!r}")
    return sizes * (rank // len(sizes)), [], 0, False, is_channels_last(data_format, rank), True


def _overridden(means: Tensor, windows: _Windows, divisor: float | None) -> Tensor:
    if divisor is None:
        return means
    if (divisor := checked_number("divisor_override", divisor)) == 0:
        raise ValueError("divisor_override cannot be 0")
    return means * (math.prod(windows[0]) / divisor)


def _norms(
    rank: int,
    x: Tensor,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    ceil_mode: bool,
    data_format: str,
) -> Tensor:
    # PyTorch has `ceil_mode` in the place of `padding`, and Paddle takes it there too.
    if isinstance(padding, bool):
        return _norms(rank, x, norm_type, kernel_size, stride, 0, padding, data_format)
    windows = sliding_windows(rank, x, kernel_size, stride, padding, ceil_mode, data_format)
    if checked_number("norm_type", norm_type, infinite=True) in (0, -math.inf):
        raise ValueError(f"norm_type cannot be {norm_type}")
    if norm_type == math.inf:
        return ops.pool2d(x, "max", *windows)
    return ops.lp_pool2d(x, float(norm_type), *windows[:-1])
