"""Convolutions, as library calls with their channels last, which is what tensor cores take.

Sweeps, norms and pools keep that order, so a network changes layout only at its edges. PyTorch's
convolutions have no `out=`, and make their own results.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.triton.recipes.registry import recipe
from oarlock.core.backward_ops import backward_name
from oarlock.fusion.recipes.convolution import Convolution
from oarlock.fusion.recipes.registry import require
from oarlock.fusion.trace import Trace

_CHANNELS_LAST = (0, 2, 3, 1)
_NAMES = ("conv2d", "depthwise_conv2d", "conv2d_transpose")


class _Geometry(NamedTuple):
    """As `torch.convolution` takes it."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    is_transposed: bool
    output_padding: Sequence[int]
    groups: int

    @classmethod
    def of(cls, found: Convolution) -> _Geometry:
        _, _, stride, dilation, before, after = zip(*found.axes, strict=True)
        require(before == after and min(before) >= 0)
        # A transposed result also has the cells that lie beyond the last window.
        unseen = [(x.size + 2 * x.before - x.reach) % x.stride for x in found.axes]
        extra = unseen if found.is_transposed else [0, 0]
        return cls(stride, before, dilation, found.is_transposed, extra, found.groups)


def _operand(t: Trace, cells: torch.Tensor) -> torch.Tensor:
    """[n, channels, height, width], with the channels last in memory as they are in `cells`."""
    # PyTorch tells a layout by its strides, those of axes of size 1 too.
    _, height, width, channels = cells.shape
    strides = height * width * channels, width * channels, channels, 1
    return t.contiguous(cells).as_strided(cells.shape, strides).movedim(-1, 1)


def _operands(t: Trace, found: Convolution) -> dict[str, torch.Tensor]:
    return {"x": _operand(t, found.x), "weight": _operand(t, found.weight.movedim(1, -1))}


def _safe(*operands: torch.Tensor) -> list[torch.Tensor]:
    """On a CPU, PyTorch strays outside half operands, and some that have their channels last."""
    return [x.new_empty(x.shape, dtype=torch.float32).copy_(x) if x.is_cpu else x for x in operands]


def convolve(geometry: _Geometry, x: torch.Tensor, weight: torch.Tensor) -> list[torch.Tensor]:
    images, filters = _safe(x, weight)
    return [torch.convolution(images, filters, None, *geometry).to(x.dtype)]


def convolve_back(
    geometry: _Geometry, wanted: Sequence[str], *operands: torch.Tensor
) -> list[torch.Tensor]:
    mask = ["x" in wanted, "weight" in wanted, False]
    x, weight, _ = torch.ops.aten.convolution_backward(*_safe(*operands), None, *geometry, mask)
    return [(x if name == "x" else weight).to(operands[0].dtype) for name in wanted]


@recipe(*_NAMES)
def _convolution(t: Trace, *arguments: Any) -> torch.Tensor:
    found = Convolution(*arguments)
    call = functools.partial(convolve, _Geometry.of(found))
    sizes = (each.size if found.is_transposed else each.windows for each in found.axes)
    result = t.empty([len(found.x), found.outputs, *sizes], found.x.dtype, _CHANNELS_LAST)
    t.library(call, [*_operands(t, found).values()], [result])
    return result.movedim(1, found.channel_axis)


@recipe(*map(backward_name, _NAMES))
def _gradients(
    t: Trace, seed: torch.Tensor, wanted: Sequence[str], *arguments: Any
) -> list[torch.Tensor]:
    found = Convolution(*arguments)
    call = functools.partial(convolve_back, _Geometry.of(found), wanted)
    operands = _operands(t, found)
    require(operands.keys() >= set(wanted))
    results = [t.empty(operands[name].shape, found.x.dtype, _CHANNELS_LAST) for name in wanted]
    t.library(call, [_operand(t, found.cells_of(seed)), *operands.values()], results)
    return [
        x.movedim(1, found.channel_axis) if name == "x" else t.contiguous(x)
        for name, x in zip(wanted, results, strict=True)
    ]
