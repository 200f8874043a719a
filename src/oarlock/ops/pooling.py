"""Pooling over one to three spatial axes. A sequence is pooled as an image of height one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import HALF_TYPES, dtype_label, wide_type
from oarlock.core.errors import checked_integer
from oarlock.core.op import Gradients, Precision, Trait
from oarlock.core.symbols import Extent, greatest, new_size
from oarlock.core.tensor import Tensor
from oarlock.core.transfers import constant
from oarlock.kernels.widening import widened
from oarlock.ops.arguments import are_plain, number
from oarlock.ops.fills import saturated
from oarlock.ops.padding_spec import is_same, spatial_padding
from oarlock.ops.promotion import ranged, widened_for_backward
from oarlock.ops.queries import sizes_of
from oarlock.ops.sizing import Shape, Shaped, ceil_divided, images_like, numbers_in, spatial


def _pool(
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
        sizes = output_size(images, kernel_size)
        kernel = _kernel(f"adaptive_{pooling_type}_pool", images)
        pool = functools.partial(kernel, output_size=sizes)
        overlaps = any(old % new for old, new in zip(images.shape[2:], sizes, strict=True))
    else:
        axes = window_axes(images, kernel_size, strides, padding, ceil_mode, channels_last)
        overlaps = any(axis.window > axis.stride for axis in axes) and (x.is_cpu or x.ndim == 5)

        def pool(images: torch.Tensor) -> torch.Tensor:  # type: ignore[misc]
            is_max = pooling_type == "max"
            return _maxima(images, axes)[0] if is_max else _means(images, axes, exclusive)

    # PyTorch adds in half: the gradients of overlapping windows, and the cells of a volume's mean.
    adds = (overlaps and images.requires_grad) or (x.ndim == 5 and pooling_type == "avg")
    result = widened(pool, images) if adds and x.dtype in HALF_TYPES else pool(images)
    return _laid_out_like(x, result, channels_last)


def _max_pool_with_index(
    x: torch.Tensor,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any = 0,
    ceil_mode: bool = False,
    channels_last: bool = False,
    adaptive: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each window's maximum and its flat position, which is -1 for a window of padding alone."""
    images = widened_for_backward(_as_images(x, channels_last))
    if adaptive:
        pool = _kernel("adaptive_max_pool", images)
        result, index = pool(images, output_size(images, kernel_size), True)
    else:
        axes = window_axes(images, kernel_size, strides, padding, ceil_mode, channels_last)
        result, index = _maxima(images, axes)
        if not _is_native(axes):
            index = _unpadded(index, axes)
    result = saturated(result, x.dtype) if result.dtype is not x.dtype else result
    return _laid_out_like(x, result, channels_last), _laid_out_like(x, index.int(), channels_last)


def _pooled_shape(
    x: Shaped,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any,
    ceil_mode: bool,
    channels_last: bool,
    adaptive: bool,
) -> Shape:
    old, window = spatial(x.shape, channels_last), numbers_in(kernel_size)
    if adaptive:
        pairs = zip(old, window, strict=True)
        return images_like(
            x, (size if asked is None else asked for size, asked in pairs), channels_last
        )

    def windows(at: int, size: Extent) -> Extent:
        if is_same(padding) and not isinstance(size, int):
            return new_size() if ceil_mode else ceil_divided(size, strides[at])
        known = [each if isinstance(each, int) else 1 for each in old]
        pair = spatial_padding(padding, known, window, strides, (1,) * len(old), channels_last)[at]
        room = size + sum(pair) - window[at] + (strides[at] - 1 if ceil_mode else 0)
        return greatest(room, 0) // strides[at] + 1  # A window that overhangs counts too.

    return images_like(x, itertools.starmap(windows, enumerate(old)), channels_last)


def _global_mean_gradient(
    g: Tensor, out: Tensor, x: Tensor, kind: str, size: Sequence[Any], *options: Any
) -> Gradients:
    _, _, _, channels_last, adaptive, _ = options
    if not (kind == "avg" and adaptive and are_plain(size) and set(size) == {1}):
        return None
    sizes = sizes_of(x)
    cells = math.prod(spatial(tuple(sizes), channels_last))
    return {"x": lambda: (ranged(g) / cells).astype(g.dtype).expand(sizes)}


_pool_op = functools.partial(internal_op, sizes=_pooled_shape)
pool2d = _pool_op(
    name="pool2d", traits=Trait.KEEPS_LAYOUT, gradient=_global_mean_gradient, backward=True
)(_pool)
pool3d = _pool_op(name="pool3d")(_pool)
max_pool2d_with_index = _pool_op(name="max_pool2d_with_index", precision=Precision.HALF)(
    _max_pool_with_index
)
max_pool3d_with_index = _pool_op(name="max_pool3d_with_index")(_max_pool_with_index)


@internal_op(
    sizes=lambda x, kernel_size, strides, padding, ceil_mode, channels_last: _pooled_shape(
        x, kernel_size, strides, padding, ceil_mode, channels_last, False
    )
)
def lp_pool2d(
    x: torch.Tensor,
    norm_type: float,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    ceil_mode: bool,
    channels_last: bool,
) -> torch.Tensor:
    """Each window's `sum(x ** norm_type) ** (1 / norm_type)`. As in Paddle, signs are kept."""
    images = _as_images(x, channels_last).to(wide_type(x.dtype))
    axes = window_axes(images, kernel_size, strides, padding, ceil_mode, channels_last)
    _, window, steps, _, _ = zip(*axes, strict=True)
    sums = F.avg_pool2d(_padded(images**norm_type, axes, 0.0), window, steps, divisor_override=1)
    if norm_type != 1:
        # The root has an infinite slope at zero.
        sums = (sums.masked_fill(sums == 0, 1) ** (1 / norm_type)).masked_fill(sums == 0, 0)
    return _laid_out_like(x, sums.to(x.dtype), channels_last)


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


def window_axes(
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
        # Paddle rounds towards zero, so a window that overhangs by less than a stride counts.
        if room <= -stride:
            raise ValueError(f"a window of {list(window)} does not fit an input of {list(sizes)}")
        axes.append(_Axis(size, width, stride, before, max(room, 0) // stride + 1))
    return axes


def _is_native(axes: list[_Axis]) -> bool:
    """Whether PyTorch's own padding, even and at most half a window, gives these windows."""
    return all(
        2 * axis.before <= axis.window
        and axis.windows == axis.windows_with_even_padding()
        and (len(axes) == 2 or axis.window <= axis.size)
        for axis in axes
    )


def _kernel(name: str, images: torch.Tensor) -> Callable[..., Any]:
    return getattr(F, f"{name}{images.ndim - 2}d")


def _padded(images: torch.Tensor, axes: list[_Axis], value: float) -> torch.Tensor:
    cells = [each for axis in reversed(axes) for each in (axis.before, axis.after)]
    return F.pad(images, cells, value=value)


def _maxima(images: torch.Tensor, axes: list[_Axis]) -> tuple[torch.Tensor, torch.Tensor]:
    _, window, strides, before, _ = zip(*axes, strict=True)
    if not _is_native(axes):
        images, before = _padded(images, axes, torch.finfo(images.dtype).min), (0,) * len(axes)
    return _kernel("max_pool", images)(images, window, strides, before, return_indices=True)


def _unpadded(index: torch.Tensor, axes: list[_Axis]) -> torch.Tensor:
    """Flat positions in the padded images, as ones in the originals."""
    flat, inside, stride = torch.zeros_like(index), torch.ones_like(index, dtype=torch.bool), 1
    for axis in reversed(axes):
        padded = axis.before + axis.size + axis.after
        index, cell = index // padded, index % padded - axis.before
        flat, inside = flat + cell * stride, inside & (cell >= 0) & (cell < axis.size)
        stride *= axis.size
    return torch.where(inside, flat, -1)


def _means(images: torch.Tensor, axes: list[_Axis], exclusive: bool) -> torch.Tensor:
    _, window, strides, before, _ = zip(*axes, strict=True)
    pool, wide = _kernel("avg_pool", images), wide_type(images.dtype)
    if _is_native(axes):
        return pool(images, window, strides, before, False, not exclusive)
    factors = [
        axis.window / constant(tuple(axis.counts(exclusive)), wide, images.device) for axis in axes
    ]
    corrections = functools.reduce(lambda outer, inner: outer.unsqueeze(-1) * inner, factors)
    return (pool(_padded(images, axes, 0.0), window, strides) * corrections).to(images.dtype)


def output_size(images: torch.Tensor, sizes: Sequence[Any]) -> list[int]:
    """A size may be a tensor, or None to keep the input's."""
    wanted = [None] * (2 - len(sizes)) + list(sizes)
    return [
        current if size is None else checked_integer("output_size", number(size), at_least=1)
        for size, current in zip(wanted, images.shape[2:], strict=True)
    ]


def _as_images(x: torch.Tensor, channels_last: bool) -> torch.Tensor:
    if not x.is_floating_point():
        raise TypeError(f"only floating tensors can be pooled, got {dtype_label(x.dtype)}")
    x = x.movedim(-1, 1) if channels_last else x
    return x.unsqueeze(2) if x.ndim == 3 else x


def _laid_out_like(x: torch.Tensor, images: torch.Tensor, channels_last: bool) -> torch.Tensor:
    result = images.squeeze(2) if x.ndim == 3 else images
    return result.movedim(1, -1) if channels_last else result
