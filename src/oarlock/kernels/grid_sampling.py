"""Second derivatives of `grid_sample`, which PyTorch's kernel lacks."""

from __future__ import annotations

import itertools
from typing import Any

import torch
import torch.nn.functional as F

from oarlock.kernels.rerunning import rerun_gradients


def sample(x: torch.Tensor, grid: torch.Tensor, *options: Any) -> torch.Tensor:
    """`options` are the mode, the padding and `align_corners`."""
    result = F.grid_sample(x, grid, *options)
    return _Differentiable.apply(result, x, grid, options) if result.requires_grad else result


class _Differentiable(torch.autograd.Function):
    """Hands a seed on to the kernel's own backward, unless that must be differentiated in turn."""

    @staticmethod
    def forward(
        node: Any, result: torch.Tensor, x: torch.Tensor, grid: torch.Tensor, options: Any
    ) -> torch.Tensor:
        node.save_for_backward(x, grid)
        node.options = options
        return result.detach()

    @staticmethod
    def backward(node: Any, seed: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return seed, None, None, None
        arguments = *node.saved_tensors, *node.options
        return None, *rerun_gradients(_by_gathering, arguments, seed)[:2], None


def _by_gathering(
    x: torch.Tensor, grid: torch.Tensor, mode: str, padding: str, align_corners: bool
) -> torch.Tensor:
    """The same result, as a weighted sum of the cells around each point."""
    sizes, points = x.shape[2:], grid.flatten(1, -2).unsqueeze(1).unbind(-1)[::-1]
    taps = [
        _taps(_position(point, size, padding, align_corners), size, mode)
        for point, size in zip(points, sizes, strict=True)
    ]
    cells, total = x.flatten(2), x.new_zeros(())
    for corner in itertools.product(*taps):
        index: Any = 0
        weight: Any = 1
        for (cell, share), size in zip(corner, sizes, strict=True):
            index, weight = index * size + cell, weight * share
        total = total + cells.gather(2, index.expand(-1, x.shape[1], -1)) * weight
    return total.unflatten(2, grid.shape[1:-1])


def _position(point: torch.Tensor, size: int, padding: str, align_corners: bool) -> torch.Tensor:
    """In cells along one axis."""
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    position = (point + 1) / 2 * span + low
    if padding == "reflection" and span:
        folded = (position - low).remainder(2 * span)
        position = torch.where(folded < span, folded, 2 * span - folded) + low
    if padding == "zeros":
        return position
    is_inside = (position > 0) & (position < size - 1)
    return torch.where(is_inside, position, position.detach().clamp(0, size - 1))


def _taps(position: torch.Tensor, size: int, mode: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The cells that are read along one axis, and their weights. One outside weighs nothing."""
    if mode == "nearest":
        cell = position.detach().round()
        taps = [(cell, 1 + 0 * position)]
    else:
        cell = position.detach().floor()
        taps = [(cell, cell + 1 - position), (cell + 1, position - cell)]
    return [
        (at.long().clamp(0, size - 1), torch.where((at >= 0) & (at < size), share, 0))
        for at, share in taps
    ]
