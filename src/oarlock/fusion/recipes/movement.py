"""Views, and ops that only move elements. A copy costs nothing once it is fused."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core.op import OPS, Op, tensors_in
from oarlock.core.places import device_label
from oarlock.fusion.recipes.registry import recipe, require
from oarlock.fusion.terms import FLOATS, read, term
from oarlock.fusion.trace import Trace
from oarlock.ops.arguments import axis_index, integers
from oarlock.ops.fills import fill_number

_CHANNELS_LAST = (0, 2, 3, 1)


def _order_of(x: torch.Tensor) -> Sequence[int] | None:
    """Images keep their channels last, if they are."""
    return _CHANNELS_LAST if x.ndim == 4 and x.stride(1) == 1 and x.size(1) > 1 else None


def view(op: Op, t: Trace, x: torch.Tensor, *attributes: Any) -> Any:
    """The recipe of any view that only rearranges: its kernel, which needs no data."""
    require(not any(each.is_meta for each in tensors_in(attributes)))
    for source in (lambda: x, lambda: t.contiguous(x)):
        result = op.kernel(source(), *attributes)
        if all(map(t.owns, tensors_in(result))):
            return result
    return require(False)


@recipe("slice_backward")
def _slice_backward(t: Trace, grad: torch.Tensor, shape: Any, index: Any) -> torch.Tensor:
    whole = t.empty(
        integers(shape), grad.dtype, _order_of(grad) if grad.ndim == len(integers(shape)) else None
    )
    part = view(OPS["slice"], t, whole, index)
    t.assign((whole, term(0)))
    t.assign((part, read(part) + read(grad)))
    return whole


@recipe("contiguous")
def _contiguous(t: Trace, x: torch.Tensor) -> torch.Tensor:
    return t.contiguous(x)


@recipe("assign")
def _assign(t: Trace, x: torch.Tensor) -> torch.Tensor:
    require(x.dtype is not torch.float16)  # A moment's copy must carry its scale.
    return t.copy(x, _order_of(x))


@recipe("full_like")
def _full_like(t: Trace, x: torch.Tensor, value: Any, dtype: Any, place: str) -> torch.Tensor:
    require(place == device_label(t.backend.device) and isinstance(value, int | float))
    result = t.empty(x.shape, dtype.torch_type, _order_of(x))
    t.assign((result, term(fill_number(value, result.dtype))))
    return result


@recipe("expand")
def _expand(t: Trace, x: torch.Tensor, shape: Any) -> torch.Tensor:
    # A value for each channel is spread over an image, which other recipes keep channels last.
    is_per_channel = x.ndim == len(integers(shape)) == 4 and x.shape[2:] == (1, 1)
    return t.copy(x.expand(integers(shape)), _CHANNELS_LAST if is_per_channel else None)


@recipe("split")
def _split(t: Trace, x: torch.Tensor, sections: Any, axis: Any) -> list[torch.Tensor]:
    require(isinstance(axis, int) and not any(x.is_meta for x in tensors_in(sections)))
    if isinstance(sections, int | np.integer):
        require(sections > 0 and x.size(axis) % sections == 0)
        sections = [x.size(axis) // sections] * sections
    sections = integers(sections)
    rest = x.size(axis) - sum(sections) - 1
    parts = x.split([rest if n == -1 else n for n in sections], axis)
    return [t.copy(each, _order_of(x)) for each in parts]


@recipe("concat")
def _concat(t: Trace, parts: Sequence[torch.Tensor], axis: Any) -> torch.Tensor:
    require(isinstance(axis, int) and parts[0].dtype in FLOATS)
    shape = list(parts[0].shape)
    sizes = [each.size(axis) for each in parts]
    shape[axis] = sum(sizes)
    whole = t.empty(shape, parts[0].dtype, next(filter(None, map(_order_of, parts)), None))
    for part, start in zip(parts, itertools.accumulate([0, *sizes]), strict=False):
        target = whole.narrow(axis, start, part.size(axis))
        require(target.shape == part.shape and target.dtype is part.dtype)
        t.assign((target, read(part)))
    return whole


@recipe("stack")
def _stack(t: Trace, parts: Sequence[torch.Tensor], axis: int) -> torch.Tensor:
    axis = axis_index(axis, parts[0].ndim + 1)
    return _concat(t, [each.unsqueeze(axis) for each in parts], axis)
