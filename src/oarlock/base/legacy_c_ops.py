"""`paddle._legacy_C_ops`: the same ops, taking operands and then `"name", value` for attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock import ops
from oarlock.vision import ops as vision_ops

__all__ = [
    "box_coder",
    "distribute_fpn_proposals",
    "generate_proposals_v2",
    "matrix_nms",
    "multiclass_nms",
    "multiclass_nms3",
    "prior_box",
]


def _by_pairs(call: Callable[..., Any], operands: int) -> Callable[..., Any]:
    def legacy(*arguments: Any) -> Any:
        names, values = arguments[operands::2], arguments[operands + 1 :: 2]
        if len(names) != len(values) or not all(isinstance(each, str) for each in names):
            raise TypeError(f"this op takes {operands} operands, and then names and values in turn")
        keywords = (each.replace("topN", "top_n") for each in names)
        return call(*arguments[:operands], **dict(zip(keywords, values, strict=True)))

    return legacy


def _distributed(boxes: Any, counts: Any, *lengths: int, **attributes: Any) -> Any:
    """The `lengths` of the two lists of results follow from the levels."""
    options = {"pixel_offset": True, "rois_num": counts} | attributes
    return vision_ops.distribute_fpn_proposals(boxes, **options)


box_coder = _by_pairs(ops.box_coder, 3)
distribute_fpn_proposals = _by_pairs(_distributed, 4)
generate_proposals_v2 = _by_pairs(ops.generate_proposals, 5)
matrix_nms = _by_pairs(ops.matrix_nms, 2)
multiclass_nms = _by_pairs(ops.multiclass_nms, 2)
multiclass_nms3 = _by_pairs(ops.multiclass_nms3, 3)
prior_box = _by_pairs(ops.prior_box, 2)
