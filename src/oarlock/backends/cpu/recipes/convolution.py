"""Convolution and its transpose.

Results have their channels last in memory. Pointwise ops, norms and pools keep that order, so a
network changes layout only at its edges.
"""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.cpu.convolution import convolved, image_gradient, weight_gradient
from oarlock.backends.cpu.recipes.registry import gradients_of, recipe
from oarlock.core.op import tensors_in
from oarlock.fusion.geometry import Axis
from oarlock.fusion.recipes.products import require_one_dtype
from oarlock.fusion.recipes.registry import Gradients, require
from oarlock.fusion.trace import Trace
from oarlock.ops.convolution import transposed_sizes
from oarlock.ops.padding_spec import per_axis, spatial_padding


class _Convolution:
    """Takes an op's arguments. `axes` are those of the plain convolution that it is, or undoes."""

    def __init__(
        self,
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
        require(x.ndim == weight.ndim == 4 and len(weight) % groups == 0)
        require(not any(each.is_meta for each in tensors_in(transposed_ends)))
        self.weight, self.groups, self._channels = weight, groups, -1 if is_last else 1
        self.x = self.cells_of(x)
        require(self.x.size(-1) == (len(weight) if transposed_ends else weight.size(1) * groups))
        strides, dilations = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
        require(max(dilations) == 1 or not isinstance(padding, str))
        sizes: Any = self.x.shape[1:3]
        window = weight.shape[2:], strides, dilations
        pairs = spatial_padding(padding, sizes, *window, is_last)
        if transposed_ends:
            sizes = transposed_sizes(sizes, *window, pairs, *transposed_ends)
        self.axes = [Axis(*each, *pair) for *each, pair in zip(sizes, *window, pairs, strict=True)]  # type: ignore[call-arg]
        windows = tuple(each.windows for each in self.axes)
        require(min(*sizes, *windows) > 0 and (not transposed_ends or windows == self.x.shape[1:3]))

    def cells_of(self, x: torch.Tensor) -> torch.Tensor:
        return x.movedim(self._channels, -1)

    def forwards(self, t: Trace, x: torch.Tensor) -> torch.Tensor:
        return convolved(t, x, self.weight, self.axes).movedim(-1, self._channels)

    def backwards(self, t: Trace, x: torch.Tensor) -> torch.Tensor:
        images = image_gradient(t, t.contiguous(x), self.weight, self.axes, self.groups)
        return images.movedim(-1, self._channels)


@recipe("conv2d", "depthwise_conv2d")
def _convolve(t: Trace, *arguments: Any) -> torch.Tensor:
    found = _Convolution(*arguments)
    return found.forwards(t, found.x)


@gradients_of("conv2d", "depthwise_conv2d")
def _gradients(t: Trace, seed: torch.Tensor, *arguments: Any) -> Gradients:
    found = _Convolution(*arguments)
    seed = found.cells_of(seed)
    return {
        "x": lambda: found.backwards(t, seed),
        "weight": lambda: weight_gradient(t, seed, found.x, found.weight, found.axes),
    }


@recipe("conv2d_transpose")
def _convolve_transposed(t: Trace, *arguments: Any) -> torch.Tensor:
    found = _Convolution(*arguments)
    return found.backwards(t, found.x)


@gradients_of("conv2d_transpose")
def _transposed_gradients(t: Trace, seed: torch.Tensor, *arguments: Any) -> Gradients:
    found = _Convolution(*arguments)
    seed = found.cells_of(seed)
    return {
        "x": lambda: found.forwards(t, seed),
        "weight": lambda: weight_gradient(t, found.x, seed, found.weight, found.axes),
    }
