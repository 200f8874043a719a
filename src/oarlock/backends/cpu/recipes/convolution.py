"""Convolution and pooling.

Results have their channels last in memory. Pointwise ops and norms keep that order, so a network
changes layout only at its edges.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from oarlock.backends.cpu.convolution import (
    Axis,
    can_convolve,
    convolved,
    image_gradient,
    weight_gradient,
)
from oarlock.backends.cpu.recipes.registry import gradients_of, recipe
from oarlock.fusion.recipes.products import require_one_dtype
from oarlock.fusion.recipes.reductions import summed
from oarlock.fusion.recipes.registry import Gradients, require
from oarlock.fusion.trace import Trace
from oarlock.ops.padding_spec import per_axis, spatial_padding


def _axes(
    x: torch.Tensor, weight: torch.Tensor, stride: Any, padding: Any, dilation: Any, is_last: bool
) -> list[Axis]:
    require(x.ndim == weight.ndim == 4 and x.size(-1) == weight.size(1))
    strides, dilations = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
    require(max(dilations) == 1 or not isinstance(padding, str))
    sizes = x.shape[1:3], weight.shape[2:], strides, dilations
    pairs = spatial_padding(padding, *sizes, is_last)
    axes = [Axis(*each, *pair) for *each, pair in zip(*sizes, pairs, strict=True)]  # type: ignore[call-arg]
    require(can_convolve(axes))
    return axes


def _channels_last(x: torch.Tensor, is_last: bool) -> torch.Tensor:
    return x if is_last else x.movedim(1, -1)


def _restored(x: torch.Tensor, is_last: bool) -> torch.Tensor:
    return x if is_last else x.movedim(-1, 1)


@recipe("conv2d")
def _convolve(
    t: Trace, x: Any, weight: Any, stride: Any, padding: Any, dilation: Any, groups: int, last: bool
) -> torch.Tensor:
    require_one_dtype(x, weight)
    require(groups == 1 and x.ndim == 4)
    x = _channels_last(x, last)
    axes = _axes(x, weight, stride, padding, dilation, last)
    return _restored(convolved(t, x, weight, axes), last)


@gradients_of("conv2d")
def _gradients(
    t: Trace,
    seed: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    last: bool,
) -> Gradients:
    x, seed = _channels_last(x, last), t.contiguous(_channels_last(seed, last))
    axes = _axes(x, weight, stride, padding, dilation, last)
    return {
        "x": lambda: _restored(image_gradient(t, seed, x, weight, axes), last),
        "weight": lambda: weight_gradient(t, seed, x, weight, axes),
    }


def _pooled_axes(x: torch.Tensor, kind: str, size: Any, *options: Any) -> list[int]:
    """Those of a global average, which is the only pool here."""
    _, _, _, is_last, is_adaptive, _ = options
    require(x.ndim == 4 and kind == "avg" and is_adaptive and list(size) == [1, 1])
    return [1, 2] if is_last else [2, 3]


@recipe("pool2d")
def _pool(t: Trace, x: torch.Tensor, *options: Any) -> torch.Tensor:
    axes = _pooled_axes(x, *options)
    return summed(t, x, axes, x.dtype, math.prod(map(x.size, axes)))
