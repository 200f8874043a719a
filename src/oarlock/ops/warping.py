"""Reading images and volumes at given points. A point is (x, y) or (x, y, z), each in [-1, 1].

With `align_corners`, -1 and 1 are the centres of the end cells, and otherwise their outer edges.
"""

from __future__ import annotations

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.typing import ShapeLike
from oarlock.kernels import grid_sampling
from oarlock.ops.arguments import integers
from oarlock.ops.sizing import agreed


@internal_op(
    legacy="grid_sampler",
    never_narrowed=("grid",),
    sizes=lambda x, grid: (agreed(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1]),
)
def grid_sample(
    x: torch.Tensor,
    grid: torch.Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> torch.Tensor:
    """`x`, of shape [N, C, H, W], at the points of `grid`, [N, h, w, 2]. Volumes work alike.

    `mode` is bilinear or nearest. `padding_mode` says what lies outside: zeros, border or
    reflection.

    A point is (across, down), from -1 to 1. With `align_corners` those ends are the centres of the
    corner cells, and otherwise their outer edges. The result is [N, C, h, w].
    """
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f"mode must be 'bilinear' or 'nearest', got {mode!r}")
    if not (x.is_floating_point() and grid.is_floating_point()):
        raise TypeError("grid_sample needs a floating input and grid")
    wide = wide_type(x.dtype)
    samples = grid_sampling.sample(x.to(wide), grid.to(wide), mode, padding_mode, align_corners)
    return samples.to(x.dtype)


@internal_op(sizes=lambda theta, out_shape: (theta.shape[0], *out_shape[2:], len(out_shape) - 2))
def affine_grid(theta: torch.Tensor, out_shape: ShapeLike, align_corners: bool) -> torch.Tensor:
    """Each cell's point, times its sample's matrix."""
    sizes = integers(out_shape)[2:]
    rank, wide = len(sizes), wide_type(theta.dtype)
    if rank not in (2, 3) or theta.shape[1:] != (rank, rank + 1):
        raise ValueError(
            "theta must be [N, 2, 3] for an out_shape of 4 sizes, or [N, 3, 4] for one of 5"
        )
    axes = [
        torch.linspace(-end, end, size, dtype=wide, device=theta.device)
        for size in sizes
        for end in [1 if align_corners else 1 - 1 / size]
    ]
    points = torch.meshgrid(axes, indexing="ij")[::-1]
    homogeneous = torch.stack((*points, torch.ones_like(points[0])), -1)
    return torch.einsum("...j,nij->n...i", homogeneous, theta.to(wide)).to(theta.dtype)
