"""What back ends share of a convolution and its transpose."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.op import tensors_in
from oarlock.fusion.geometry import Axis
from oarlock.fusion.recipes.products import require_one_dtype
from oarlock.fusion.recipes.registry import require, require_floats
from oarlock.ops.convolution import transposed_sizes
from oarlock.ops.padding_spec import per_axis, spatial_padding


class Convolution:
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
        require_floats(x)
        require(x.ndim == weight.ndim == 4 and len(weight) % groups == 0)
        require(not any(each.is_meta for each in tensors_in(transposed_ends)))
        self.channel_axis, self.is_transposed = -1 if is_last else 1, bool(transposed_ends)
        self.x, self.weight, self.groups = self.cells_of(x), weight, groups
        channels = len(weight), weight.size(1) * groups
        inputs, self.outputs = channels if transposed_ends else channels[::-1]
        strides, dilations = per_axis(stride, 2, "stride"), per_axis(dilation, 2, "dilation")
        require(self.x.size(-1) == inputs and (max(dilations) == 1 or not isinstance(padding, str)))
        sizes: Any = self.x.shape[1:3]
        window = weight.shape[2:], strides, dilations
        pairs = spatial_padding(padding, sizes, *window, is_last)
        if transposed_ends:
            sizes = transposed_sizes(sizes, *window, pairs, *transposed_ends)
        columns = zip(sizes, *window, pairs, strict=True)
        self.axes = [Axis._make((*each, *pair)) for *each, pair in columns]
        windows = tuple(each.windows for each in self.axes)
        require(min(*sizes, *windows) > 0 and (not transposed_ends or windows == self.x.shape[1:3]))

    def cells_of(self, x: torch.Tensor) -> torch.Tensor:
        """[n, height, width, channels], from an operand of the op's."""
        return x.movedim(self.channel_axis, -1)

    def result_from(self, cells: torch.Tensor) -> torch.Tensor:
        return cells.movedim(-1, self.channel_axis)
