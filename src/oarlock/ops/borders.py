"""Padding a tensor's borders."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op

PAD_MODES = ("constant", "reflect", "replicate", "circular")


@internal_op(legacy="pad3d")
def pad(
    x: torch.Tensor,
    amounts: Sequence[int],
    mode: str = "constant",
    value: float = 0.0,
    channels_last: bool = False,
) -> torch.Tensor:
    """Adds a (before, after) pair to each axis from the last, or from the one before channels."""
    if mode not in PAD_MODES:
        raise ValueError(f"mode must be one of {PAD_MODES}, got {mode!r}")
    fill = value if mode == "constant" else None
    if channels_last:
        return F.pad(x.movedim(-1, 1), amounts, mode, fill).movedim(1, -1)
    return F.pad(x, amounts, mode, fill)
