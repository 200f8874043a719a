"""Pooling over one or two spatial axes. A sequence is pooled as an image of height one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import HALF_TYPES, dtype_label, wide_type
from oarlock.core.op import Precision
from oarlock.kernels.widening import widened
from oarlock.ops.padding_spec import spatial_padding


@internal_op()
def pool2d(
    x: torch.Tensor,
    pooling_type: str,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any = 0,
    ceil_mode: bool = False,
    channels_last: bool = False,
    adaptive: bool = False,
    exclusive: bool = True,
) -> torch.Tensor:
    """The 'max' or 'avg' of each window. If `adaptive`, `kernel_size` is the output's size."""
    images = _as_images(x, channels_last)
    if adaptive:
        pool = F.adaptive_max_pool2d if pooling_type == "max" else F.adaptive_avg_pool2d
        result = pool(images, _output_size(images, kernel_size))
    else:
        axes = _axes(images, kernel_size, strides, padding, ceil_mode, channels_last)

        def pooled(images: torch.Tensor) -> torch.Tensor:
            is_max = pooling_type == "max"
            return _maxima(images, axes)[0] if is_max else _means(images, axes, exclusive)

        # On a CPU, PyTorch would add up the gradients of overlapping windows in half.
        overlaps = any(axis.window > axis.stride for axis in axes)
        is_narrow = images.is_cpu and images.dtype in HALF_TYPES and images.requires_grad
        result = widened(pooled, images) if overlaps and is_narrow else pooled(images)
    return _laid_out_like(x, result, channels_last)


@internal_op(precision=Precision.HALF)
def max_pool2d_with_index(
    x: torch.Tensor,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any = 0,
    ceil_mode: bool = False,
    channels_last: bool = False,
    adaptive: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each window's maximum and its flat position, which is -1 for a window of padding alone."""
    images = _as_images(x, channels_last)
    if adaptive:
        result, index = F.adaptive_max_pool2d(images, _output_size(images, kernel_size), True)
    else:
        axes = _axes(images, kernel_size, strides, padding, ceil_mode, channels_last)
        result, index = _maxima(images, axes)
        if not _is_native(axes):
            index = _unpadded(index, *axes)
    return _laid_out_like(x, result, channels_last), _laid_out_like(x, index.int(), channels_last)


class _Axis(NamedTuple):
    """`windows` windows along an axis of `size` cells, the first starting at `-before`."""

    size: int
    window: int
    stride: int
    before: int
    windows: int

    @property
    def after(self) -> int:
        """How far the last window reaches past the end. Negative if it stops short."""
        return (self.windows - 1) * self.stride + self.window - self.before - self.size

    def windows_with_even_padding(self) -> int:
        return (self.size + 2 * self.before - self.window) // self.stride + 1

    def counts(self, exclusive: bool) -> list[int]:
        """What each window's sum is divided by. Paddle counts `before` cells of padding per end."""
        margin = 0 if exclusive else self.before
        starts = (n * self.stride - self.before for n in range(self.windows))
        return [
            max(min(start + self.window, self.size + margin) - max(start, -margin), 1)
            for start in starts
        ]


def _axes(
    images: torch.Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    ceil_mode: bool,
    channels_last: bool,
) -> list[_Axis]:
    rank = len(window)
    sizes = images.shape[-rank:]
    pairs = spatial_padding(padding, sizes, window, strides, (1,) * rank, channels_last)
    axes = [_Axis(1, 1, 1, 0, 1)] * (2 - rank)
    for size, width, stride, (before, after) in zip(sizes, window, strides, pairs, strict=True):
        room = size + before + after - width + (stride - 1 if ceil_mode else 0)
        if room < 0:
            raise ValueError(f"a window of {list(window)} does not fit an input of {list(sizes)}")
        axes.append(_Axis(size, width, stride, before, room // stride + 1))
    return axes


def _is_native(axes: list[_Axis]) -> bool:
    """Whether PyTorch's own padding, even and at most half a window, gives these windows."""
    return all(
        2 * axis.before <= axis.window and axis.windows == axis.windows_with_even_padding()
        for axis in axes
    )


def _padded(images: torch.Tensor, axes: list[_Axis], value: float) -> torch.Tensor:
    rows, columns = axes
    return F.pad(images, (columns.before, columns.after, rows.before, rows.after), value=value)


def _maxima(images: torch.Tensor, axes: list[_Axis]) -> tuple[torch.Tensor, torch.Tensor]:
    _, window, strides, before, _ = zip(*axes, strict=True)
    if not _is_native(axes):
        images, before = _padded(images, axes, torch.finfo(images.dtype).min), (0, 0)
    return F.max_pool2d(images, window, strides, before, return_indices=True)


def _unpadded(index: torch.Tensor, rows: _Axis, columns: _Axis) -> torch.Tensor:
    width = columns.before + columns.size + columns.after
    row, column = index // width - rows.before, index % width - columns.before
    inside = (row >= 0) & (row < rows.size) & (column >= 0) & (column < columns.size)
    return torch.where(inside, row * columns.size + column, -1)


def _means(images: torch.Tensor, axes: list[_Axis], exclusive: bool) -> torch.Tensor:
    _, window, strides, before, _ = zip(*axes, strict=True)
    if _is_native(axes):
        return F.avg_pool2d(images, window, strides, before, count_include_pad=not exclusive)
    means = F.avg_pool2d(_padded(images, axes, 0.0), window, strides)
    wide = wide_type(images.dtype)
    rows, columns = (
        axis.window / images.new_tensor(axis.counts(exclusive), dtype=wide) for axis in axes
    )
    return (means * torch.outer(rows, columns)).to(images.dtype)


def _output_size(images: torch.Tensor, sizes: Sequence[int | None]) -> Any:
    wanted = [None] * (2 - len(sizes)) + list(sizes)
    return [size or current for size, current in zip(wanted, images.shape[2:], strict=True)]


def _as_images(x: torch.Tensor, channels_last: bool) -> torch.Tensor:
    if not x.is_floating_point():
        raise TypeError(f"only floating tensors can be pooled, got {dtype_label(x.dtype)}")
    x = x.movedim(-1, 1) if channels_last else x
    return x.unsqueeze(2) if x.ndim == 3 else x


def _laid_out_like(x: torch.Tensor, images: torch.Tensor, channels_last: bool) -> torch.Tensor:
    result = images.squeeze(2) if x.ndim == 3 else images
    return result.movedim(1, -1) if channels_last else result
