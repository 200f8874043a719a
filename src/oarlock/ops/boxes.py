"""Making, coding and sorting boxes, which are (x1, y1, x2, y2). None of it has a gradient."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch

from oarlock.core import dtypes
from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Precision
from oarlock.core.symbols import new_size
from oarlock.core.transfers import sent_like
from oarlock.ops.sizing import Shape, Shaped, Stated

# Half types are too coarse for the coordinates of an image.
_box_op = functools.partial(internal_op, precision=Precision.FLOAT32)
ENCODE, DECODE = "encode_center_size", "decode_center_size"


def _prior_shape(
    input: Shaped,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    flip: bool,
) -> Shape:
    return (
        *input.shape[2:],
        len(min_sizes) * len(_ratios(aspect_ratios, flip)) + len(max_sizes),
        4,
    )


@_box_op(sizes=_prior_shape)
def prior_box(
    input: torch.Tensor,
    image: torch.Tensor,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """SSD's boxes at each position, as fractions of the image, and their variances."""
    if input.ndim != 4 or image.ndim != 4:
        raise ValueError(f"input and image must be NCHW, got {[*input.shape]} and {[*image.shape]}")
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise ValueError(f"got {len(max_sizes)} max_sizes for {len(min_sizes)} min_sizes")
    sizes, roots = [], [*map(math.sqrt, _ratios(aspect_ratios, flip))]
    for at, side in enumerate(min_sizes):
        shapes = [[side * each, side / each] for each in roots]
        if max_sizes:
            square = [math.sqrt(side * max_sizes[at])] * 2
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), square)
        sizes += shapes

    like = input.new_empty(0, dtype=wide_type(input.dtype))
    extent, grid = (sent_like(like, each.shape[:1:-1]) for each in (image, input))
    steps = sent_like(like, [step_w, step_h]) if step_w and step_h else extent / grid
    middles = (grid_cells(like, *input.shape[2:])[:, :, None] + offset) * steps
    halves = sent_like(like, sizes) / 2
    boxes = torch.cat([(middles - halves) / extent, (middles + halves) / extent], -1)
    boxes = (boxes.clamp(0, 1) if clip else boxes).to(input.dtype)
    return boxes, sent_like(boxes, variances).expand_as(boxes).clone()


def _ratios(aspect_ratios: Sequence[float], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if not any(abs(ratio - each) < 1e-6 for each in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


def _coded_shape(prior_box: Shaped, target_box: Shaped, code_type: str) -> Shape | None:
    if code_type == ENCODE:
        return (target_box.shape[0], prior_box.shape[0], 4)
    return None if target_box.ndim < 3 else (*target_box.shape[:2], 4)


@_box_op(sizes=_coded_shape)
def box_coder(
    prior_box: torch.Tensor,
    prior_box_var: torch.Tensor | None,
    target_box: torch.Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> torch.Tensor:
    """Boxes as offsets from priors, or the reverse. `variance` stands in for `prior_box_var`."""
    if code_type not in (ENCODE, DECODE) or axis not in (0, 1):
        raise ValueError(f"unknown code_type {code_type!r} or axis {axis!r}")
    if prior_box.shape[1:] != (4,) or target_box.shape[-1:] != (4,):
        shapes = f"{list(prior_box.shape)} and {list(target_box.shape)}"
        raise ValueError(f"prior_box and target_box must hold rows of 4, got {shapes}")
    dtype, pixel = torch.promote_types(prior_box.dtype, target_box.dtype), int(not box_normalized)
    priors, targets = (each.detach().to(wide_type(dtype)) for each in (prior_box, target_box))
    scales = sent_like(priors, variance or [1] * 4) if prior_box_var is None else prior_box_var
    scales = scales.detach().to(priors.dtype)
    if axis == 1 and code_type == DECODE:
        priors, scales = priors.unsqueeze(-2), scales.unsqueeze(-2)
    sides = priors[..., 2:] - priors[..., :2] + pixel
    middles = priors[..., :2] + sides / 2
    if code_type == ENCODE:
        low, high = targets[:, None, :2], targets[:, None, 2:]
        codes = ((low + high) / 2 - middles) / sides, ((high - low + pixel) / sides).abs().log()
        return (torch.cat(codes, -1) / scales).to(dtype)
    if targets.ndim == 3 and targets.shape[1 - axis] != len(priors):
        raise ValueError(f"{len(priors)} priors do not fit codes of shape {list(targets.shape)}")
    moves, growth = (targets * scales).split(2, -1)
    middles, halves = moves * sides + middles, growth.exp() * sides / 2
    return torch.cat([middles - halves, middles + halves - pixel], -1).to(dtype)


def _level_types(
    fpn_rois: Shaped, rois_num: Shaped | None, min_level: int, max_level: int
) -> list[Stated]:
    levels = range(min_level, max_level + 1)
    return [
        *(Stated((new_size(), 4), fpn_rois.dtype) for _ in levels),
        *(Stated(rois_num.shape if rois_num else (1,), dtypes.int32) for _ in levels),
        Stated((fpn_rois.shape[0], 1), dtypes.int32),
    ]


@internal_op(precision=Precision.EXEMPT, untracked=True, stated=_level_types)
def distribute_fpn_proposals(
    fpn_rois: torch.Tensor,
    rois_num: torch.Tensor | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> list[torch.Tensor]:
    """Each level's boxes, then each level's count for each image, then how to restore the order."""
    if fpn_rois.shape[1:] != (4,):
        raise ValueError(f"fpn_rois must have shape [boxes, 4], got {list(fpn_rois.shape)}")
    if max_level < min_level:
        raise ValueError(f"max_level is {max_level}, which is under min_level, {min_level}")
    boxes = fpn_rois.detach()
    counts = [len(boxes)] if rois_num is None else checked_counts(rois_num, len(boxes))
    images = torch.repeat_interleave(boxes.new_tensor(counts, dtype=torch.int64))
    low, high = boxes.to(wide_type(boxes.dtype)).split(2, 1)
    scales = (high - low + int(pixel_offset)).prod(1).where((high >= low).all(1), 0).sqrt()
    levels = ((scales / refer_scale + 1e-6).log2() + refer_level).floor().nan_to_num(min_level)
    levels = levels.clamp(min_level, max_level)
    chosen = [(levels == level).nonzero()[:, 0] for level in range(min_level, max_level + 1)]
    return [
        *(boxes[each] for each in chosen),
        *(images[each].bincount(minlength=len(counts)).int() for each in chosen),
        torch.cat(chosen).argsort().int()[:, None],
    ]


def checked_counts(rois_num: torch.Tensor, total: int) -> list[int]:
    counts = rois_num.tolist()
    if rois_num.ndim != 1 or sum(counts) != total or min(counts, default=0) < 0:
        raise ValueError(f"rois_num is {counts}, but there are {total} boxes")
    return counts


def grid_cells(like: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """The (x, y) of each position, as [height, width, 2]."""
    steps = (torch.arange(n, dtype=like.dtype, device=like.device) for n in (width, height))
    return torch.stack(torch.meshgrid(*steps, indexing="xy"), -1)
