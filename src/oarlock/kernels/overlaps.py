"""How boxes overlap, and which of them survive that. Boxes are NumPy rows of (x1, y1, x2, y2).

They come best first, and are compared a block at a time, which bounds the memory.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_BLOCK = 128
Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]


def overlaps(rows: np.ndarray, columns: np.ndarray, pixel: int = 0) -> np.ndarray:
    """Intersection over union, for each pair. A `pixel` of 1 makes a box include its far edges.

    It is NaN for two boxes without area that touch.
    """
    first, second = rows.T[:, :, None], np.ascontiguousarray(columns.T)[:, None]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        width, height = (
            np.minimum(first[axis + 2], second[axis + 2]) - np.maximum(first[axis], second[axis])
            for axis in (0, 1)
        )
        shared = (width + pixel) * (height + pixel)
        ratios = shared / (_areas(first, pixel) + _areas(second, pixel) - shared)
    return np.where((width < 0) | (height < 0), 0, ratios)


def _areas(corners: np.ndarray, pixel: int) -> np.ndarray:
    width, height = corners[2:] - corners[:2]
    return np.where((width < 0) | (height < 0), 0, (width + pixel) * (height + pixel))


def polygon_overlaps(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The same for simple polygons, which are rows of (x1, y1, x2, y2, x3, y3, ...)."""
    first, second = (x.astype(float).reshape(len(x), x.shape[1] // 2, 2) for x in (rows, columns))
    meets = (first.min(1)[:, None] < second.max(1)) & (first.max(1)[:, None] > second.min(1))
    pairs, ratios = meets.all(-1).nonzero(), np.zeros((len(rows), len(columns)), rows.dtype)
    first, second = _edges(first[pairs[0]]), _edges(second[pairs[1]])
    # A polygon is a signed sum of the regions under its edges, and so is an intersection.
    shared = abs(np.sum([_under_both(x[..., None], second) for x in np.moveaxis(first, -1, 0)], 0))
    x1, y1, x2, y2 = np.stack([first, second], 1)
    areas = abs(((x2 - x1) * (y1 + y2)).sum(-1)).sum(0) / 2
    ratios[pairs] = np.divide(shared, areas - shared, np.zeros_like(areas), where=areas > shared)
    return ratios


def _edges(polygons: np.ndarray) -> np.ndarray:
    """As [(x1, y1, x2, y2), polygons, edges]."""
    return np.moveaxis(np.concatenate([polygons, np.roll(polygons, -1, 1)], -1), -1, 0)


def _under_both(edge: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The signed area under both a polygon's `edge` and each of the `others`, summed."""
    left = np.maximum(np.minimum(edge[0], edge[2]), np.minimum(others[0], others[2]))
    right = np.minimum(np.maximum(edge[0], edge[2]), np.maximum(others[0], others[2]))
    ends, signs = np.stack([left, right]), np.sign((edge[2] - edge[0]) * (others[2] - others[0]))
    own, theirs = (
        y1 + (ends - x1) * (y2 - y1) / np.where(x1 == x2, 1, x2 - x1)
        for x1, y1, x2, y2 in (edge, others)
    )
    # The mean of what `own` exceeds `theirs` by, which is a triangle's if they cross.
    gaps = own - theirs
    above, total = gaps.clip(0).sum(0), abs(gaps).sum(0)
    excess = above**2 / np.where(total == 0, 1, 2 * total)
    return (signs * (right - left).clip(0) * (own.mean(0) - excess)).sum(-1)


def survivors(
    boxes: np.ndarray,
    measure: Measure,
    threshold: float,
    groups: np.ndarray | None = None,
    eta: float = 1.0,
    limit: int = -1,
) -> np.ndarray:
    """In order, the first `limit` boxes that no survivor of their group overlaps by too much.

    An overlap of NaN is too much. While a group's threshold is over a half, each of its survivors
    multiplies it by `eta`. A negative `limit` is none.
    """
    groups = np.zeros(len(boxes), int) if groups is None else np.unique(groups, False, True)[1]
    thresholds = np.full(groups.max(initial=0) + 1, threshold, np.float32)
    # With no early end to hope for, taking the groups in turn spares comparing them.
    order = np.argsort(groups, kind="stable") if limit < 0 else np.arange(len(boxes))

    def rivalry(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        is_rival = groups[earlier, None] == groups[later]
        return np.where(is_rival, measure(boxes[earlier], boxes[later]), -np.inf)

    kept = order[:0]
    for start in range(0, len(order), _BLOCK):
        if 0 <= limit <= len(kept):
            break
        block = order[start : start + _BLOCK]
        worst = rivalry(kept[groups[kept] >= groups[block].min()], block).max(0, initial=-np.inf)
        is_open = worst <= thresholds[groups[block]]
        block, worst, chosen = block[is_open], worst[is_open], []
        for at, (group, row) in enumerate(zip(groups[block], rivalry(block, block), strict=True)):
            if worst[at] <= thresholds[group]:
                chosen.append(at)
                np.maximum(worst, row, out=worst)
                if eta < 1 and thresholds[group] > 0.5:
                    thresholds[group] *= np.float32(eta)
        kept = np.concatenate([kept, block[chosen]])
    return np.sort(kept) if limit < 0 else kept[:limit]


def decays(boxes: np.ndarray, pixel: int, sigma: float | None) -> np.ndarray:
    """Matrix NMS's factor for each box's score: Gaussian with a `sigma`, and otherwise linear."""
    worst, factors = np.zeros(len(boxes), boxes.dtype), np.ones(len(boxes), boxes.dtype)
    for start in range(0, len(boxes), _BLOCK):
        block, end = slice(start, start + _BLOCK), start + _BLOCK
        ratios = overlaps(boxes[block], boxes[:end], pixel)
        is_better = np.tri(len(ratios), ratios.shape[1], start - 1, dtype=bool)
        worst[block] = np.fmax.reduce(ratios, 1, where=is_better, initial=0)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            if sigma is None:
                each = (1 - ratios) / (1 - worst[:end])
            else:
                each = np.exp((worst[:end] ** 2 - ratios**2) * sigma)
        factors[block] = np.fmin.reduce(each, 1, where=is_better, initial=1)
    return factors
