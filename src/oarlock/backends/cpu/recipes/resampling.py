"""Pooling, resizing and padding of images. Results have their channels last in memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from oarlock.backends.cpu import resampling
from oarlock.backends.cpu.recipes.registry import gradients_of, recipe
from oarlock.backends.cpu.resampling import Taps
from oarlock.core.op import OPS, tensors_in
from oarlock.fusion.recipes.reductions import global_mean, is_global_mean
from oarlock.fusion.recipes.registry import Gradients, require
from oarlock.fusion.trace import Trace
from oarlock.ops import pooling
from oarlock.ops.arguments import integers
from oarlock.ops.resizing import target_sizes

# With fewer, most of a vector would be idle, and PyTorch's kernels along the lines are quicker.
_FEWEST_CHANNELS = 4


class _Resampling(NamedTuple):
    x: torch.Tensor  # With its channels last.
    axes: Sequence[Taps]
    channel_axis: int
    is_max: bool = False

    def result(self, t: Trace) -> torch.Tensor:
        combine = resampling.maxima if self.is_max else resampling.weighted_sums
        return self._rounded(t, combine(t, self.x, self.axes))

    def gradient(self, t: Trace, seed: torch.Tensor) -> torch.Tensor:
        seed = seed.movedim(self.channel_axis, -1)
        if self.is_max:
            return self._rounded(t, resampling.maxima_gradient(t, seed, self.x, self.axes))
        return self._rounded(t, resampling.weighted_sums(t, seed, [x.turned() for x in self.axes]))

    def _rounded(self, t: Trace, sums: torch.Tensor) -> torch.Tensor:
        return t.rounded(sums, self.x.dtype).movedim(-1, self.channel_axis)


def _cells(x: torch.Tensor, is_last: bool, *attributes: Any) -> tuple[torch.Tensor, int]:
    require(x.ndim == 4 and not any(each.is_meta for each in tensors_in(attributes)))
    axis = -1 if is_last else 1
    require(x.size(axis) >= _FEWEST_CHANNELS)
    return x.movedim(axis, -1), axis


def _pooling(
    x: torch.Tensor,
    kind: str,
    size: Sequence[Any],
    strides: Sequence[int],
    padding: Any,
    ceil_mode: bool,
    is_last: bool,
    is_adaptive: bool,
    is_exclusive: bool,
) -> _Resampling:
    x, channel_axis = _cells(x, is_last, size)
    images, axes = x.movedim(-1, 1), []
    if is_adaptive:
        for old, new in zip(x.shape[1:3], pooling.output_size(images, size), strict=True):
            starts, ends = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
            axes.append(Taps.of_windows(old, starts, ends, ends - starts))
    else:
        for axis in pooling.window_axes(images, size, strides, padding, ceil_mode, is_last):
            starts = np.arange(axis.windows) * axis.stride - axis.before
            ends = starts + axis.window
            require(kind != "max" or (ends[0] > 0 and starts[-1] < axis.size))
            axes.append(Taps.of_windows(axis.size, starts, ends, axis.counts(is_exclusive)))
    return _Resampling(x, axes, channel_axis, kind == "max")


@recipe("pool2d")
def _pool(t: Trace, x: torch.Tensor, *options: Any) -> torch.Tensor:
    if is_global_mean(*options):
        return global_mean(t, x, *options)
    return _pooling(x, *options).result(t)


@gradients_of("pool2d")
def _pool_gradients(t: Trace, seed: torch.Tensor, *arguments: Any) -> Gradients:
    return {"x": lambda: _pooling(*arguments).gradient(t, seed)}


def _probed(x: torch.Tensor, kernel: Callable[..., torch.Tensor], dtype: torch.dtype) -> list[Taps]:
    """Asks an op's own kernel where it reads, by giving it each cell's position, counted from one.

    `kernel` takes the axis and a line along it, as an image.
    """
    axes = []
    for axis, old in enumerate(x.shape[1:3]):
        line = torch.arange(1, old + 1, dtype=dtype, device="cpu")
        positions = kernel(axis, line.view(1, 1, *((-1, 1), (1, -1))[axis])).flatten()
        axes.append(Taps.of_positions(old, positions.double().numpy().clip(0, old) - 1))
    return axes


def _resizing(name: str, x: torch.Tensor, size: Any, scale: Any, *options: Any) -> _Resampling:
    *options, is_antialiased, is_last = options  # type: ignore[assignment]
    x, channel_axis = _cells(x, is_last, size, scale)
    require(not is_antialiased)
    sizes, scales = target_sizes(x.shape[1:3], size, scale)
    is_unchanged = sizes == list(x.shape[1:3])

    def resized(axis: int, line: torch.Tensor) -> torch.Tensor:
        given: list[Any] = [1, 1]
        given[axis] = sizes[axis] if scales is None or is_unchanged else scales[axis]
        if scales is None or is_unchanged:
            return OPS[name].kernel(line, given, None, *options, False, False)
        given[1 - axis] = 2  # So that the kernel does not take the image for unchanged.
        found = OPS[name].kernel(line, None, given, *options, False, False)
        return found.select(3 - axis, 0)

    # Which cell is the nearest depends on the rounding of the kernel that a run would call.
    dtype = torch.float32 if name == "nearest_interp" else torch.float64
    return _Resampling(x, _probed(x, resized, dtype), channel_axis)


def _padding(x: torch.Tensor, amounts: Any, mode: str, value: Any, is_last: bool) -> _Resampling:
    x, channel_axis = _cells(x, is_last, amounts, value)
    cells = integers(amounts)
    require(len(cells) >= 4 and not any(cells[4:]) and (mode != "constant" or value == 0))

    def padded(axis: int, line: torch.Tensor) -> torch.Tensor:
        return OPS["pad"].kernel(line, ([0, 0, *cells[2:4]], [*cells[:2], 0, 0])[axis], mode)

    return _Resampling(x, _probed(x, padded, torch.float32), channel_axis)


def _declare(name: str, describe: Callable[..., _Resampling]) -> None:
    @recipe(name)
    def result(t: Trace, *arguments: Any) -> torch.Tensor:
        return describe(*arguments).result(t)

    @gradients_of(name)
    def gradients(t: Trace, seed: torch.Tensor, *arguments: Any) -> Gradients:
        return {"x": lambda: describe(*arguments).gradient(t, seed)}


_declare("pad", _padding)
for _name in ("nearest_interp", "bilinear_interp"):
    _declare(_name, functools.partial(_resizing, _name))
