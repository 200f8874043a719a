"""Choosing among overlapping boxes, which are (x1, y1, x2, y2)."""

from __future__ import annotations

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Precision
from oarlock.ops.sizing import Stated


@internal_op(precision=Precision.EXEMPT, stated=lambda boxes: Stated(boxes.shape[:1], dtypes.bool))
def nms(boxes: torch.Tensor, threshold: float, groups: torch.Tensor | None) -> torch.Tensor:
    """True for each box that no earlier kept box of its group overlaps by over `threshold`."""
    if boxes.shape[1:] != (4,):
        raise ValueError(f"boxes must have shape [boxes, 4], got {list(boxes.shape)}")
    corners = boxes.detach().to("cpu", wide_type(boxes.dtype)).numpy()
    labels = np.zeros(len(corners)) if groups is None else groups.cpu().numpy()
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    kept, waiting = np.zeros(len(corners), bool), np.arange(len(corners))
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept[best] = True
        low = np.maximum(corners[best, :2], corners[waiting, :2])
        high = np.minimum(corners[best, 2:], corners[waiting, 2:])
        shared = (high - low).clip(0).prod(1)
        with np.errstate(invalid="ignore", divide="ignore"):
            overlaps = shared / (areas[best] + areas[waiting] - shared) > threshold
        waiting = waiting[~(overlaps & (labels[waiting] == labels[best]))]
    return torch.from_numpy(kept).to(boxes.device)
