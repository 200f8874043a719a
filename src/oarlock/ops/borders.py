"""Padding a tensor's borders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.ops.arguments import integers
from oarlock.ops.fills import fill_number
from oarlock.ops.promotion import widened_for_backward
from oarlock.ops.sizing import Shape, Shaped, numbers_in

PAD_MODES = ("constant", "reflect", "replicate", "circular")


def _padded_shape(x: Shaped, amounts: Sequence[Any], channels_last: bool) -> Shape:
    cells, sizes = numbers_in(amounts), list(x.shape)
    for at in range(len(cells) // 2):
        sizes[-1 - at - channels_last] += cells[2 * at] + cells[2 * at + 1]
    return tuple(sizes)


@internal_op(legacy="pad3d", sizes=_padded_shape, backward=True)
def pad(
    x: torch.Tensor,
    amounts: Sequence[Any],
    mode: str = "constant",
    value: Any = 0.0,
    channels_last: bool = False,
) -> torch.Tensor:
    """Adds a (before, after) pair to each axis from the last, or from the one before channels."""
    if mode not in PAD_MODES:
        raise ValueError(f"mode must be one of {PAD_MODES}, got {mode!r}")
    cells, source = integers(amounts), x.movedim(-1, 1) if channels_last else x
    if mode == "constant":
        result = F.pad(source, cells, mode, fill_number(value, x.dtype))
    elif mode == "circular":
        result = _wrapped_around(widened_for_backward(source), cells).to(x.dtype)
    else:
        result = F.pad(widened_for_backward(source), cells, mode).to(x.dtype)
    return result.movedim(1, -1) if channels_last else result


def _wrapped_around(x: torch.Tensor, cells: list[int]) -> torch.Tensor:
    """Unlike PyTorch's circular padding, this can go round more than once."""
    for axis, before, after in zip(reversed(range(x.ndim)), cells[::2], cells[1::2], strict=False):
        size = x.shape[axis]
        x = x.index_select(axis, torch.arange(-before, size + after, device=x.device) % size)
    return x
