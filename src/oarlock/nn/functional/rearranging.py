"""Windows as columns, and other rearrangements of images."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_integer
from oarlock.core.keywords import with_other_spellings
from oarlock.core.tensor import Tensor
from oarlock.ops.arguments import plain
from oarlock.ops.layouts import check_spatial_rank
from oarlock.ops.padding_spec import per_axis


def unfold(
    x: Tensor,
    kernel_sizes: Any,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
    name: str | None = None,
) -> Tensor:
    """Each window of [N, C, H, W] images as a column of [N, C * window area, windows].

    `paddings` is one amount, one per axis, or [top, left, bottom, right].
    """
    check_spatial_rank(x.shape, 2)
    return ops.im2col(x, *_windows(kernel_sizes, strides, paddings, dilations))


@with_other_spellings
def fold(
    x: Tensor,
    output_sizes: Any,
    kernel_sizes: Any,
    strides: Any = 1,
    paddings: Any = 0,
    dilations: Any = 1,
    name: str | None = None,
) -> Tensor:
    """The transpose of `unfold`: images of `output_sizes`, in which overlapping windows add up."""
    check_spatial_rank(x.shape, 1)
    size = [output_sizes] * 2 if isinstance(output_sizes, int) else plain(output_sizes)
    return ops.col2im(x, size, *_windows(kernel_sizes, strides, paddings, dilations))


def _windows(window: Any, strides: Any, paddings: Any, dilations: Any) -> tuple[Any, ...]:
    given = paddings if isinstance(paddings, list | tuple) else [paddings]
    if len(given) not in (1, 2, 4):
        raise ValueError(f"paddings must be 1, 2 or 4 integers, got {paddings!r}")
    return (
        per_axis(window, 2, "kernel_sizes"),
        per_axis(strides, 2, "strides"),
        [checked_integer("paddings", each, at_least=0) for each in given] * (4 // len(given)),
        per_axis(dilations, 2, "dilations"),
    )


def temporal_shift(
    x: Tensor,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Mixes neighbouring frames, in a batch that holds clips of `seg_num` frames each.

    The first `shift_ratio` of the channels come from the frame before, and the next as many from
    the frame after. Beyond a clip's ends are zeros.
    """
    return ops.temporal_shift(x, seg_num, shift_ratio, data_format)
