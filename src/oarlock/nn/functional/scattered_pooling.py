"""Unpooling and fractional pooling. `pooling.py` describes the arguments that they share."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.pooling import (
    OutputSize,
    Padding,
    PerAxis,
    adaptive_windows,
    sliding_windows,
)
from oarlock.ops.arguments import plain
from oarlock.ops.layouts import CHANNELS_FIRST
from oarlock.ops.padding_spec import per_axis


def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    data_format: str = "NCL",
    output_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """`max_unpool2d`, for a batch of sequences."""
    return _unpool(1, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    data_format: str = "NCHW",
    output_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """Puts the results of `max_pool2d` back where its mask says, among zeros.

    A stride leaves several sizes possible, of which `output_size` chooses one.
    """
    return _unpool(2, x, indices, kernel_size, stride, padding, data_format, output_size)


def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    data_format: str = "NCDHW",
    output_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """`max_unpool2d`, for a batch of volumes."""
    return _unpool(3, x, indices, kernel_size, stride, padding, data_format, output_size)


def fractional_max_pool2d(
    x: Tensor,
    output_size: OutputSize,
    kernel_size: PerAxis | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """The maxima of `output_size` windows, whose uneven spacing `random_u` in (0, 1) chooses.

    It is drawn at each call if it is None. Without a `kernel_size`, the windows tile the image.
    """
    result = _fractional(2, x, output_size, kernel_size, random_u)
    return result if return_mask else result[0]


def fractional_max_pool3d(
    x: Tensor,
    output_size: OutputSize,
    kernel_size: PerAxis | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """`fractional_max_pool2d`, for a batch of volumes."""
    result = _fractional(3, x, output_size, kernel_size, random_u)
    return result if return_mask else result[0]


def _unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    data_format: str,
    output_size: Any,
) -> Tensor:
    window, strides, padding, _, channels_last, _ = sliding_windows(
        rank, x, kernel_size, stride, padding, False, data_format
    )
    if channels_last:
        raise ValueError(f"unpooling needs the channels first, got data_format={data_format!r}")
    return ops.unpool(x, indices, window, strides, padding, plain(output_size))


def _fractional(
    rank: int, x: Tensor, output_size: OutputSize, kernel_size: PerAxis | None, u: float | None
) -> tuple[Tensor, Tensor]:
    sizes = adaptive_windows(rank, x, output_size, CHANNELS_FIRST[rank])[0]
    window = [None] * rank if kernel_size is None else per_axis(kernel_size, rank, "kernel_size")
    if u is None:
        shift = ops.rand([], "float32")
    else:
        shift = ops.full([], checked_number("random_u", u, above=0, below=1), "float32")
    return ops.fractional_max_pool(x, shift, sizes, window)
