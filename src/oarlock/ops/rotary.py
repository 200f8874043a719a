"""Rotary position embedding."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import within
from oarlock.core.dtypes import dtype_label, wide_type
from oarlock.core.op import Precision
from oarlock.ops.fused_checks import check_floating, check_shapes


@internal_op(precision=Precision.HALF, sizes=lambda tensors: [each.shape for each in tensors])
def fused_rotary_position_embedding(
    tensors: Sequence[torch.Tensor],
    sin: torch.Tensor | None,
    cos: torch.Tensor | None,
    position_ids: torch.Tensor | None,
    pairs_are_adjacent: bool,
    time_major: bool,
    base: float,
) -> list[torch.Tensor]:
    """Rotates pairs of features by angles that grow with the position. Angles are never half."""
    first, time_axis = tensors[0], 0 if time_major else 1
    for each in tensors:
        check_floating(**{"q, k and v": each})
        if each.ndim != 4 or each.shape[3] % 2:
            raise ValueError(f"q, k and v need 4 axes and an even last one, got {list(each.shape)}")
        check_shapes((*first.shape[:2], each.shape[2], first.shape[3]), **{"k and v": each})
    batch, length, size = first.shape[1 - time_axis], first.shape[time_axis], first.shape[3]
    if position_ids is None:
        position_ids = torch.arange(length, device=first.device).unsqueeze(0)
    elif position_ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"position_ids must be integers, got {dtype_label(position_ids.dtype)}")
    elif position_ids.shape != (1, length):
        check_shapes((batch, length), position_ids=position_ids)
    positions = position_ids.T if time_major else position_ids

    wide = wide_type(first.dtype)
    if sin is None or cos is None:
        rates = base ** (torch.arange(0, size, 2, dtype=wide, device=first.device) / -size)
        rates = rates.repeat_interleave(2) if pairs_are_adjacent else rates.repeat(2)
        angles = positions.unsqueeze(2) * rates
        sin, cos = angles.sin(), angles.cos()
    else:
        sin, cos = (_looked_up(table, positions, size).to(wide) for table in (sin, cos))
    sin, cos = sin.unsqueeze(2), cos.unsqueeze(2)
    return [
        torch.addcmul(each * cos, _quarter_turn(each, pairs_are_adjacent), sin).to(each.dtype)
        for each in tensors
    ]


def _looked_up(table: torch.Tensor, positions: torch.Tensor, size: int) -> torch.Tensor:
    if table.ndim == 4 and table.shape[0] == table.shape[2] == 1:
        table = table[0, :, 0]
    if table.shape[1:] != (size,):
        raise ValueError(
            f"sin and cos must be [positions, {size}] or [1, positions, 1, {size}], "
            f"got {list(table.shape)}"
        )
    message = f"a position is outside the {len(table)} rows of sin and cos: {{}}"
    return torch.embedding(table, within(positions, range(len(table)), ValueError, message))


def _quarter_turn(x: torch.Tensor, pairs_are_adjacent: bool) -> torch.Tensor:
    """Each pair (a, b) becomes (-b, a)."""
    half = x.shape[3] // 2
    axis, shape = (4, (half, 2)) if pairs_are_adjacent else (3, (2, half))
    a, b = x.unflatten(3, shape).unbind(axis)
    return torch.stack((-b, a), axis).flatten(3)
