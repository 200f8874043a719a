"""Views, and ops that only move elements. A copy costs nothing once it is fused."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core.dtypes import torch_dtype
from oarlock.core.op import OPS
from oarlock.fusion.recipes.registry import (
    FLOATS,
    Gradients,
    gradients_of,
    recipe,
    require,
    require_floats,
)
from oarlock.fusion.terms import read, term
from oarlock.fusion.trace import Trace
from oarlock.ir.operation import instances
from oarlock.ops.arguments import axis_index, integers
from oarlock.ops.fills import fill_number

_VIEWS = (
    *("reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "moveaxis"),
    *("unbind", "slice", "share_data"),
)


def _view(name: str, t: Trace, x: torch.Tensor, *attributes: Any) -> Any:
    require(x.dtype in FLOATS and not any(x.is_meta for x in instances(attributes, torch.Tensor)))
    for source in (lambda: x, lambda: t.contiguous(x)):
        result = OPS[name].kernel(source(), *attributes)
        if all(map(t.owns, instances(result, torch.Tensor))):
            return result
    return require(False)


for _name in _VIEWS:
    recipe(_name)(functools.partial(_view, _name))


@gradients_of("slice")
def _slice_gradient(t: Trace, seed: torch.Tensor, x: torch.Tensor, index: Any) -> Gradients:
    def gradient() -> torch.Tensor:
        whole = t.empty(x.shape, x.dtype)
        part = _view("slice", t, whole, index)
        t.assign((whole, term(0)))
        t.assign((part, read(part) + read(seed)))
        return whole

    return {"x": gradient}


@recipe("shape")
def _shape(t: Trace, x: torch.Tensor) -> torch.Tensor:
    return torch.tensor(x.shape, dtype=torch.int64, device="cpu")


@recipe("contiguous")
def _contiguous(t: Trace, x: torch.Tensor) -> torch.Tensor:
    require_floats(x)
    return t.contiguous(x)


@recipe("assign")
def _assign(t: Trace, x: torch.Tensor) -> torch.Tensor:
    require(x.dtype is not torch.float16)  # A moment's copy must carry its scale.
    return t.copy(x)


@recipe("full_like")
def _full_like(t: Trace, x: torch.Tensor, value: Any, dtype: Any, place: str) -> torch.Tensor:
    require(place == "cpu" and isinstance(value, int | float))
    result = t.empty(x.shape, torch_dtype(dtype))
    t.assign((result, term(fill_number(value, result.dtype))))
    return result


@recipe("expand")
def _expand(t: Trace, x: torch.Tensor, shape: Any) -> torch.Tensor:
    return t.copy(x.expand(integers(shape)))


@recipe("split")
def _split(t: Trace, x: torch.Tensor, sections: Any, axis: Any) -> list[torch.Tensor]:
    require(not any(True for _ in instances((sections, axis), torch.Tensor)))
    axis = axis_index(axis, x.ndim)
    if isinstance(sections, int | np.integer):
        require(sections > 0 and x.size(axis) % sections == 0)
        sections = [x.size(axis) // sections] * sections
    rest = x.size(axis) - sum(sections) - 1
    return [t.copy(each) for each in x.split([rest if n == -1 else n for n in sections], axis)]


@recipe("concat")
def _concat(t: Trace, parts: Sequence[torch.Tensor], axis: Any) -> torch.Tensor:
    require(isinstance(axis, int) and parts[0].dtype in FLOATS)
    axis, shape = axis_index(axis, parts[0].ndim), list(parts[0].shape)
    sizes = [each.size(axis) for each in parts]
    shape[axis] = sum(sizes)
    whole = t.empty(shape, parts[0].dtype)
    for part, start in zip(parts, itertools.accumulate([0, *sizes]), strict=False):
        target = whole.narrow(axis, start, part.size(axis))
        require(target.shape == part.shape and target.dtype is part.dtype)
        t.assign((target, read(part)))
    return whole


@recipe("stack")
def _stack(t: Trace, parts: Sequence[torch.Tensor], axis: int) -> torch.Tensor:
    axis = axis_index(axis, parts[0].ndim + 1)
    return _concat(t, [each.unsqueeze(axis) for each in parts], axis)
