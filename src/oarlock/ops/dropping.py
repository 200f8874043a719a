"""Dropout's training step. `nn.functional.dropout` checks the arguments and handles inference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import dtype_label
from oarlock.core.op import Effect, Precision, Trait
from oarlock.core.places import device_label, torch_device
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Device, ShapeLike
from oarlock.kernels import dropout as kernels
from oarlock.kernels import triton
from oarlock.ops.arguments import integers
from oarlock.ops.queries import sizes_of
from oarlock.ops.sizing import given, like_first


@internal_op(precision=Precision.EXEMPT, effect=Effect.RANDOM, sizes=given)
def draw_kept(shape: ShapeLike, p: float, place: Device) -> torch.Tensor:
    """Which elements a dropout keeps. It needs no operand, so it can run ahead of what it drops."""
    return kernels.draw_kept(integers(shape), p, torch_device(place))


def _factor(p: float, upscale: bool) -> float:
    return kernels.kept_share_factor(p) if upscale else 1.0


def _keep(x: torch.Tensor, kept: torch.Tensor, p: float, upscale: bool) -> torch.Tensor:
    factor = _factor(p, upscale)
    return torch.where(kept, x, 0.0) if factor == 1 else torch.where(kept, x, 0.0).mul_(factor)


def _undropped(x: Tensor, p: float, upscale: bool) -> tuple[str, list[Any]]:
    return "scale", [x, 1.0 if upscale else 1 - p, 0.0, True, None]


keep: Any = internal_op(
    name="keep",
    legacy="dropout",
    traits=Trait.POINTWISE,
    gradient=lambda g, out, x, *rest: {"x": lambda: keep(g, *rest)},
    formula=lambda x, kept, p, upscale: (x * _factor(p, upscale)).where(kept, 0),
    in_eval=lambda x, kept, p, upscale: _undropped(x, p, upscale),
)(_keep)


def _dropout_parts(x: Tensor, p: float, axes: Sequence[int] | None, upscale: bool) -> Any:
    place = device_label(torch_device())
    return keep(x, draw_kept(_drawn_shape(sizes_of(x), axes), p, place), p, upscale)


@internal_op(
    effect=Effect.RANDOM,
    sizes=like_first,
    parts=_dropout_parts,
    in_eval=lambda x, p, axes, upscale: _undropped(x, p, upscale),
)
def dropout(
    x: torch.Tensor, p: float, axes: Sequence[int] | None = None, upscale: bool = True
) -> torch.Tensor:
    """Zeroes elements with probability `p`, choosing along `axes`. Backward keeps a bool mask."""
    if not x.is_floating_point():
        raise TypeError(f"dropout needs a floating tensor, got {dtype_label(x.dtype)}")
    if upscale and p < 1 and axes is None and x.is_cuda and not triton.serves(x.device):
        return torch.native_dropout(x, p, True)[0]
    return _keep(x, kernels.draw_kept(_drawn_shape(x.shape, axes), p, x.device), p, upscale)


def _drawn_shape(shape: Sequence[Any], axes: Sequence[int] | None) -> list[Any]:
    return [size if axes is None or axis in axes else 1 for axis, size in enumerate(shape)]
