"""The collectives that have gradients, and the switch between random streams.

They count as reporting, so no rank's passes drop, merge, repeat or reorder one.
"""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import HALF_TYPES, as_dtype
from oarlock.core.op import Casts, Effect, Precision, Trait
from oarlock.core.processes import group_with
from oarlock.core.tensor import Tensor
from oarlock.core.typing import DTypeLike
from oarlock.kernels import streams
from oarlock.kernels.moves import Move
from oarlock.kernels.split_loss import SplitLoss
from oarlock.ops.sizing import Shape, Shaped, like_first


def _moved_shape(x: Shaped, forth: str, along: int, group: int) -> Shape:
    shape, ranks = list(x.shape), group_with(group).nranks
    if forth != "sum":
        shape[along] = shape[along] * ranks if forth == "join" else shape[along] // ranks
    return tuple(shape)


def _moved_back(g: Tensor, out: Tensor, x: Tensor, forth: str, back: str, *where: int) -> Any:
    if back == "keep":
        return {"x": lambda: shared_input(g, where[-1])}
    return {"x": lambda: across_ranks(g, back, forth, *where)}


@internal_op(
    precision=Precision.EXEMPT, effect=Effect.REPORTS, sizes=_moved_shape, gradient=_moved_back
)
def across_ranks(x: torch.Tensor, forth: str, back: str, along: int, group: int) -> torch.Tensor:
    """`x` after the move `forth`, along an axis. Its gradient makes the move `back`.

    The moves are 'sum', 'join', 'split' and 'sum_and_split'. `back` may also be 'keep'.
    """
    return Move.apply(x, forth, back, along, group_with(group))


@internal_op(
    precision=Precision.EXEMPT,
    effect=Effect.VIEW,
    traits=Trait.REARRANGES,
    sizes=like_first,
    gradient=lambda g, out, x, group: {"x": lambda: across_ranks(g, "sum", "keep", 0, group)},
)
def shared_input(x: torch.Tensor, group: int) -> torch.Tensor:
    """A view of `x`, which every rank has and uses in its own way. Its gradient is their sum."""
    return Move.apply(x, "keep", "sum", 0, group_with(group))


@internal_op(
    listed_with="cross_entropy_with_softmax",
    precision=Precision.FLOAT32_AT_O1,
    casts=Casts.RESULT,
    effect=Effect.REPORTS,
    sizes=lambda logits: (*logits.shape[:-1], 1),
)
def split_cross_entropy(
    logits: torch.Tensor,
    label: torch.Tensor,
    ignore_index: int,
    group: int,
    out_dtype: DTypeLike | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's loss and log-sum-exp, where the ranks share the last axis in order."""
    result_type = logits.dtype if out_dtype is None else as_dtype(out_dtype).torch_type
    if result_type in HALF_TYPES:
        logits = logits.to(result_type)
    shape = (*logits.shape[:-1], 1)
    if label.is_floating_point() or label.shape not in (shape, shape[:-1]):
        raise ValueError(
            f"logits of shape {list(logits.shape)} need one whole number a row as their labels"
        )
    rows, classes = logits.reshape(-1, logits.shape[-1]), label.reshape(-1).long()
    loss, log_divisor = SplitLoss.apply(rows, classes, ignore_index, group_with(group))
    return loss.to(result_type).reshape(shape), log_divisor.reshape(shape)


@internal_op(precision=Precision.EXEMPT, effect=Effect.REPORTS, stated=lambda tracker: [])
def switch_stream(tracker: int, stream: str | None) -> None:
    """Has the ops that follow draw from a tracker's stream, or with None from the one before."""
    streams.switch(tracker, stream)
