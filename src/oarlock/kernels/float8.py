"""Scaled float8 matrices, and the recipes that say how a linear layer's operands become them.

A scale is a power of two. So scaling rounds nothing, a loss scale changes no digit, and a code
times its scale is exactly a bfloat16 number: the product of those is the scaled product.

A tile that holds an inf or a NaN gets an infinite scale, which makes all of it NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F

BLOCK = 128
# Times the smallest code, this is still a normal number.
SMALLEST_SCALE = 2.0**-110
_E4M3, _E5M2 = torch.float8_e4m3fn, torch.float8_e5m2

# The rows and columns that share a scale. None is the whole matrix.
Tile: TypeAlias = tuple[int, int] | None


class Scaling(NamedTuple):
    """How one operand is rounded."""

    dtype: torch.dtype
    tile: Tile

    @property
    def transposed(self) -> Scaling:
        return Scaling(self.dtype, self.tile and self.tile[::-1])

    def scales_shape(self, rows: Any, columns: Any) -> tuple[Any, ...]:
        if self.tile is None:
            return 1, 1
        sizes = zip((rows, columns), self.tile, strict=True)
        return tuple((size + side - 1) // side for size, side in sizes)


class Recipe(NamedTuple):
    """Each is for an operand on the left. A tile lies along the axis that the product sums over,
    so the weight's gradient takes the input's and the seed's transposed."""

    input: Scaling
    weight: Scaling
    seed: Scaling


RECIPES = {
    # One scale must serve all of a gradient, so that takes the format with more range.
    "tensor": Recipe(Scaling(_E4M3, None), Scaling(_E4M3, None), Scaling(_E5M2, None)),
    "block": Recipe(
        Scaling(_E4M3, (1, BLOCK)), Scaling(_E4M3, (BLOCK, BLOCK)), Scaling(_E4M3, (1, BLOCK))
    ),
}


class Scaled(NamedTuple):
    """A matrix as float8 codes, and a float32 scale for each tile."""

    codes: torch.Tensor
    scales: torch.Tensor
    scaling: Scaling

    @property
    def transposed(self) -> Scaled:
        return Scaled(self.codes.mT, self.scales.mT, self.scaling.transposed)


def scale_for(peak: Any, dtype: torch.dtype, binade: Callable[[Any], Any]) -> Any:
    """The least power of two that brings `peak` within range. It is a tensor, or a term."""
    most = torch.finfo(dtype).max
    scale = binade(peak) * (1.75 / most)  # Both formats end at 1.75 times a power of two.
    return scale.where(peak <= scale * most, scale * 2).clamp(SMALLEST_SCALE)


def binade(x: torch.Tensor) -> torch.Tensor:
    """A float32's exponent bits alone: a power of two, zero, or else inf."""
    return (x.view(torch.int32) & 0x7F800000).view(torch.float32)


def quantized(x: torch.Tensor, scaling: Scaling) -> Scaled:
    tiles = _in_tiles(x.float(), scaling.tile)
    peaks = tiles.abs().amax((1, 3)) if x.numel() else tiles.sum((1, 3))
    scales = scale_for(peaks, scaling.dtype, binade)
    codes = _joined((tiles / scales[:, None, :, None]).to(scaling.dtype), x.shape)
    return Scaled(codes, scales, scaling)


def dequantized(x: Scaled) -> torch.Tensor:
    """In float32."""
    tiles = _in_tiles(x.codes.float(), x.scaling.tile)
    return _joined(tiles * x.scales[:, None, :, None], x.codes.shape)


def _in_tiles(x: torch.Tensor, tile: Tile) -> torch.Tensor:
    """[tiles down, rows, tiles across, columns], with zeros beyond the edges."""
    if tile is None:
        return x[None, :, None]
    x = F.pad(x, (0, -x.size(1) % tile[1], 0, -x.size(0) % tile[0]))
    return x.reshape(x.size(0) // tile[0], tile[0], x.size(1) // tile[1], tile[1])


def _joined(tiles: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return tiles.flatten(2).flatten(0, 1)[: shape[0], : shape[1]].contiguous()
