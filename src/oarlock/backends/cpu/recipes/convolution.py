"""Convolution and its transpose.

Results have their channels last in memory. Pointwise ops, norms and pools keep that order, so a
network changes layout only at its edges.
"""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.cpu.convolution import convolved, image_gradient, weight_gradient
from oarlock.backends.cpu.recipes.registry import gradients_of, recipe
from oarlock.fusion.recipes.convolution import Convolution
from oarlock.fusion.recipes.registry import Gradients
from oarlock.fusion.trace import Trace


class _Convolution(Convolution):
    def forwards(self, t: Trace, x: torch.Tensor) -> torch.Tensor:
        return self.result_from(convolved(t, x, self.weight, self.axes))

    def backwards(self, t: Trace, x: torch.Tensor) -> torch.Tensor:
        images = image_gradient(t, t.contiguous(x), self.weight, self.axes, self.groups)
        return self.result_from(images)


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
