"""Convolution in which each channel has a window of its own.

Images are [n, height, width, channels], and a weight is [channels, 1, down, across].
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.backends.cpu.images import Address, OverLines, described
from oarlock.backends.cpu.jobs import Job, Tokens
from oarlock.backends.cpu.kernels import depthwise
from oarlock.backends.cpu.tiling import Finish, known_rest
from oarlock.fusion.geometry import Axis
from oarlock.fusion.launches import Call
from oarlock.fusion.terms import read, read_sum
from oarlock.fusion.trace import Trace
from oarlock.kernels import host

_F32 = torch.float32


def is_depthwise(channels: int, weight: torch.Tensor, axes: Sequence[Axis]) -> bool:
    """Whether these kernels take it."""
    is_short = all(max(x.window, x.stride) <= depthwise.LONGEST_WINDOW for x in axes)
    return channels > 1 and weight.shape[:2] == (channels, 1) and is_short


def convolved(
    t: Trace, x: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    shape = (len(x), *(each.windows for each in axes), len(weight))
    return _swept(t, x, weight, axes, shape, phase=None)


def image_gradient(
    t: Trace, seed: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    shape = (len(seed), *(each.size for each in axes), len(weight))
    return _swept(t, seed, weight, axes, shape, phase=axes[1].before % axes[1].stride)


def weight_gradient(
    t: Trace, seed: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    kernel = depthwise.correlate, _across(x, axes[1], phase=None)
    taps, tokens = weight.permute(2, 3, 0, 1)[..., 0], Tokens()
    work = OverLines(kernel, seed.shape, [], taps[..., 0].numel())
    tiles = work.tiles(has_whole_rows=False)
    layers = t.empty([tiles.layers, *taps.shape], _F32)
    work.words = [*described(t, x), *_window(t, layers, axes), *described(t, seed)]
    tasks = tiles.layers * -(-len(weight) // tiles.columns)

    def job() -> Job:
        return tokens.job(*work.head(tiles, Finish(0), tokens), tasks, work.cost)

    t.add(Call(job, work.buffers, [t.buffer(layers)]))
    sums = t.evaluate(read_sum(layers, 0), weight.dtype)
    return t.contiguous(sums.permute(2, 0, 1)[:, None])


def _swept(
    t: Trace,
    x: torch.Tensor,
    weight: torch.Tensor,
    axes: Sequence[Axis],
    shape: Sequence[int],
    phase: int | None,
) -> torch.Tensor:
    across, taps = _across(x, axes[1], phase), t.derived("taps", [weight], _taps)
    words, kernel = [*described(t, x), *_window(t, taps, axes)], (depthwise.convolve, across)
    sums = OverLines(kernel, shape, words, taps[..., 0].numel(), across.cells).traced(t)
    return t.rounded(sums, x.dtype)


def _taps(t: Trace, weight: torch.Tensor) -> torch.Tensor:
    taps = t.empty([*weight.shape[2:], len(weight)], _F32)
    t.assign((taps, read(t.contiguous(weight[:, 0].movedim(0, -1)))))
    return taps


def _across(x: torch.Tensor, axis: Axis, phase: int | None) -> depthwise.Across:
    lanes = host.register_lanes()
    rest = known_rest(x.size(-1), lanes)
    return depthwise.Across(x.dtype, lanes, rest, axis.window, axis.stride, axis.dilation, phase)


def _window(t: Trace, taps: torch.Tensor, axes: Sequence[Axis]) -> list[Address | int]:
    """The words of `depthwise.Window`."""
    down, across = axes
    return [
        Address.of(t, taps),
        down.window,
        down.stride,
        down.dilation,
        down.before,
        across.before,
    ]
