"""Takes one rank's part of a parameter's saved state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock.core.spread import box, is_cut, place_of
from oarlock.core.storage_scale import UNSCALED
from oarlock.core.tensor import Tensor, wrap
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Blocks, Stored, slot_arrays
from oarlock.kernels.rules import Rule
from oarlock.kernels.slots import decoded
from oarlock.optimizer.state_dicts.reading import Checked, Saved, checked, is_by_rows


def checked_part(saved: Saved, owner: Tensor, rule: Rule, history_length: int) -> Checked:
    """`checked`, for an owner that may be cut among ranks, and state that may be the whole's."""
    if not is_cut(owner):
        return checked(saved, owner, rule, history_length)
    place, is_coded = (
        place_of(owner),
        isinstance(MOMENT_FORMATS[saved.moments or "float32"], Blocks),
    )
    # Unless the moments are coded, the table of formats describes the whole and not what is held.
    saved = saved if is_coded else replace(saved, shape=None)
    if saved.owners_shape(rule) != place.shape:
        return checked(saved, owner, rule, history_length)
    outline = wrap(torch.empty(place.shape, device="meta"))
    outline.name = owner.name
    whole = checked(saved, outline, rule, history_length)
    if is_coded:  # Blocks run across the cut.
        values = decoded(MOMENT_FORMATS[whole.moments], rule, whole.slots, place.shape)
        unscaled = torch.tensor([UNSCALED], device="cpu")
        whole = replace(whole, moments="float32", slots=[Stored(x, unscaled) for x in values])
    return _within(whole, place.slices)


def rows_of(whole: Checked, shape: tuple[int, ...], rows: range) -> Checked:
    """The state of some rows, which begin and end where blocks do."""
    part = _within(whole, (slice(rows.start, rows.stop), *[slice(None)] * (len(shape) - 1)))
    if not (whole.slots and isinstance(MOMENT_FORMATS[whole.moments], Blocks)):
        return part
    by_rows = is_by_rows(shape, whole.slots[0].values)
    boxes = [box(*each[:2]) for each in array_places(whole.moments, by_rows, shape, rows)]
    return replace(part, slots=[Stored(x[boxes[0]], y[boxes[1]]) for x, y in whole.slots])


def array_places(
    moments: str, by_rows: bool, shape: tuple[int, ...], rows: range
) -> list[tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]]:
    """For each array of a slot: the offsets and the shape of some rows' part, and the whole's."""
    counts = (rows.start, len(rows), shape[0])
    arrays = [slot_arrays(moments, (count, *shape[1:]), by_rows) for count in counts]
    places = []
    for before, own, whole in zip(*arrays, strict=True):
        sizes = zip(before.shape, own.shape, whole.shape, strict=True)
        places.append((tuple(b if o < w else 0 for b, o, w in sizes), own.shape, whole.shape))
    return places


def _within(whole: Checked, slices: Sequence[slice]) -> Checked:
    index: Any = (..., *slices)  # A history has a further axis in front.
    is_coded = isinstance(MOMENT_FORMATS[whole.moments], Blocks)
    slots = [] if is_coded else [Stored(values[index], scale) for values, scale in whole.slots]
    return replace(whole, slots=slots, master=None if whole.master is None else whole.master[index])
