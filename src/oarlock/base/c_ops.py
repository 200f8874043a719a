"""`paddle._C_ops`: the raw ops that detection code calls, with arguments in Paddle's order."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.ops import (
    box_coder,
    generate_proposals,
    matrix_nms,
    multiclass_nms3,
    prior_box,
    yolo_box,
    yolo_loss,
)

__all__ = [
    "box_coder",
    "distribute_fpn_proposals",
    "generate_proposals",
    "matrix_nms",
    "multiclass_nms3",
    "prior_box",
    "yolo_box",
    "yolo_loss",
]


def distribute_fpn_proposals(*arguments: Any) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """Each level's boxes, each level's counts, and the indices that restore the order."""
    *levels, restore = ops.distribute_fpn_proposals(*arguments)
    return levels[: len(levels) // 2], levels[len(levels) // 2 :], restore
