"""Convolutions, as library calls with their channels last, which is what tensor cores take.

Sweeps, norms and pools keep that order, so a network changes layout only at its edges. PyTorch's
convolutions have no `out=`, and make their own results.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.triton.recipes.registry import recipe
from oarlock.core.backward_ops import backward_name
from oarlock.core.op import tensors_in
from oarlock.fusion.recipes.products import require_one_dtype
from oarlock.fusion.recipes.reductions import summed
from oarlock.fusion.recipes.registry import require, require_floats
from oarlock.fusion.trace import Trace
from oarlock.ops.convolution import transposed_sizes
from oarlock.ops.padding_spec import per_axis, spatial_padding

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


class _Convolution:
    """Takes an op's arguments. Its own arrays are always [batch, channels, height, width]."""

    def __init__(
        self,
        t: Trace,
        x: torch.Tensor,
        weight: torch.Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        is_last: bool,
        *transposed_ends: Any,
    ) -> None:
        require_one_dtype(x, weight)
        require_floats(x)
        require(x.ndim == weight.ndim == 4 and len(weight) % groups == 0)
        require(not any(each.is_meta for each in tensors_in(transposed_ends)))
        self.t, self.axis = t, -1 if is_last else 1
        self.x, self.weight = self.operand(x, self.axis), self.operand(weight, 1)
        channels = len(weight), weight.size(1) * groups
        inputs, outputs = channels if transposed_ends else channels[::-1]
        strides, dilations = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
        require(self.x.size(1) == inputs and (max(dilations) == 1 or not isinstance(padding, str)))
        old, window = self.x.shape[2:], (weight.shape[2:], strides, dilations)
        pairs = spatial_padding(padding, old, *window, is_last)
        require(all(before == after >= 0 for before, after in pairs))
        pads, extra = [before for before, _ in pairs], [0, 0]
        if transposed_ends:
            new = transposed_sizes(old, *window, pairs, *transposed_ends)
            least = transposed_sizes(old, *window, pairs, 0, None)
            extra = [size - low for size, low in zip(new, least, strict=True)]
        else:
            axes = zip(old, *window, pads, strict=True)
            new = [(n + 2 * pad - (k - 1) * gap - 1) // step + 1 for n, k, step, gap, pad in axes]
        require(min(new) > 0)
        self.shape = len(x), outputs, *new
        self.geometry = _Geometry(strides, pads, dilations, bool(transposed_ends), extra, groups)

    def operand(self, x: torch.Tensor, channel_axis: int) -> torch.Tensor:
        cells = self.t.contiguous(x.movedim(channel_axis, -1))
        # PyTorch tells a layout by its strides, those of axes of size 1 too.
        _, height, width, channels = cells.shape
        strides = height * width * channels, width * channels, channels, 1
        return cells.as_strided(cells.shape, strides).movedim(-1, 1)

    def empty(self, shape: Sequence[int]) -> torch.Tensor:
        return self.t.empty(shape, self.x.dtype, _CHANNELS_LAST)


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
    found = _Convolution(t, *arguments)
    result = found.empty(found.shape)
    t.library(functools.partial(convolve, found.geometry), [found.x, found.weight], [result])
    return result.movedim(1, found.axis)


@recipe(*map(backward_name, _NAMES))
def _gradients(
    t: Trace, seed: torch.Tensor, wanted: Sequence[str], *arguments: Any
) -> list[torch.Tensor]:
    found = _Convolution(t, *arguments)
    require({"x", "weight"}.issuperset(wanted))
    results = {name: found.empty(getattr(found, name).shape) for name in wanted}
    operands = [found.operand(seed, found.axis), found.x, found.weight]
    t.library(
        functools.partial(convolve_back, found.geometry, wanted), operands, [*results.values()]
    )
    return [
        x.movedim(1, found.axis) if name == "x" else t.contiguous(x) for name, x in results.items()
    ]


@recipe("pool2d")
def _global_mean(
    t: Trace, x: torch.Tensor, kind: str, size: Sequence[Any], *options: Any
) -> torch.Tensor:
    *_, is_last, is_adaptive, _ = options
    require(x.ndim == 4 and kind == "avg" and is_adaptive and list(size) == [1, 1])
    axes = [1, 2] if is_last else [2, 3]
    return summed(t, x, axes, x.dtype, math.prod(map(x.size, axes)))
