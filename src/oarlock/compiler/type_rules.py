"""Result types that are stated, because running the kernel would not find them, or not quickly.

A rule takes the op's arguments. It may return None, to leave the call to the general method.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from oarlock.core import dtypes
from oarlock.core.op import OPS
from oarlock.ir.operation import Outcome, instances
from oarlock.ir.types import UNKNOWN, Kind, TensorType
from oarlock.ir.value import Value
from oarlock.ops.arguments import axis_index, integers

Rule = Callable[..., Outcome | None]


def _holds_values(shape: Any) -> bool:
    return any(True for _ in instances(shape, Value))


def _sizes(shape: Any) -> list[int | None]:
    """The sizes in a `shape` argument, with None for those that are values."""
    if not isinstance(shape, Value):
        return [None if isinstance(each, Value) else int(each) for each in shape]
    if not shape._type.is_static:
        raise ValueError("a tensor that gives a shape must have a known length")
    return [None] * shape.shape.numel()


def _one(
    sizes: list[Any], dtype: dtypes.dtype, source: Value | None = None, is_view: bool = False
) -> Outcome:
    type_ = TensorType(tuple(UNKNOWN if each is None else each for each in sizes), dtype)
    stops = source is None or source._stops or not torch.is_grad_enabled()
    return Outcome((type_,), (stops,), is_view=is_view)


def _created(name: str) -> Rule:
    def rule(*args: Any) -> Outcome | None:
        named = dict(zip(OPS[name].parameters, args, strict=True))
        reads_data = _holds_values(args)
        return _one(_sizes(named["shape"]), dtypes.as_dtype(named["dtype"])) if reads_data else None

    return rule


def _reshaped(x: Value, shape: Any) -> Outcome | None:
    if not _holds_values(shape):
        return None
    sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(_sizes(shape))]
    return _one(sizes, x.dtype, x, is_view=True)


def _expanded(x: Value, shape: Any) -> Outcome | None:
    if not _holds_values(shape):
        return None
    sizes = _sizes(shape)
    own = [1] * (len(sizes) - x.ndim) + x.shape
    pairs = zip(sizes, own, strict=True)
    return _one([old if new == -1 or old > 1 else new for new, old in pairs], x.dtype, x)


def _summed_to(x: Value, shape: Any) -> Outcome:
    return _one(_sizes(shape), x.dtype, x, is_view=True)


def _squeezed(x: Value, axis: Any) -> Outcome | None:
    """An unknown size is taken to be 1 if its axis is named. The run checks that guess."""
    if x._type.is_static or axis is None or _holds_values(axis) or not integers(axis):
        return None
    named = {axis_index(each, x.ndim) for each in integers(axis)}
    kept = [size for at, size in enumerate(x.shape) if at not in named or size not in (1, UNKNOWN)]
    return _one(kept, x.dtype, x, is_view=True)


def _moved(x: Value, place: str) -> Outcome:
    return _one(x.shape, x.dtype, x, is_view=True)


def _merged_rows(x: Value) -> Outcome:
    wide = dtypes.FROM_TORCH[dtypes.wide_type(x.dtype._torch)]
    return Outcome((replace(x._type, dtype=wide, kind=Kind.SELECTED_ROWS),), (True,))


def _stored_rows(x: Value) -> Outcome:
    return _one([None, *x.shape[1:]], x.dtype)


def _densified(x: Value) -> Outcome | None:
    return _one(x.shape, x.dtype) if x.is_selected_rows() else None


def _counted(x: Value, weights: Value | None, minlength: Any) -> Outcome:
    """Made-up data would never reach beyond `minlength`."""
    if weights is None:
        return _one([None], dtypes.int64)
    return _one([None], weights.dtype if weights.dtype.is_floating_point else dtypes.float64)


def _norms(tensors: list[Value]) -> Outcome:
    is_double = any(each.dtype is dtypes.float64 for each in tensors)
    return _one([len(tensors)], dtypes.float64 if is_double else dtypes.float32)


def _resized(
    name: str, sizes: str, channels: Callable[[dict[str, Any]], int] | None = None
) -> Rule:
    """For an op whose argument `sizes` settles the spatial axes, and may hold values."""

    def rule(*args: Any) -> Outcome | None:
        named = dict(zip(OPS[name].parameters, args, strict=True))
        x = named["x"]
        if named[sizes] is None or (x._type.is_static and not _holds_values(named[sizes])):
            return None
        rank = 2 if name == "col2im" else x.ndim - 2
        given = _sizes([named[sizes]] if isinstance(named[sizes], int) else named[sizes])
        spatial = (given * rank)[-rank:]
        axis = -1 if named.get("channels_last") else 1
        count = channels(named) if channels else x.shape[axis]
        shape = [x.shape[0], *spatial, count] if axis == -1 else [x.shape[0], count, *spatial]
        tracked = [
            each for each in (x, named.get("weight")) if each is not None and not each._stops
        ]
        return _one(shape, x.dtype, tracked[0] if tracked else None)

    return rule


def _transposed_channels(named: dict[str, Any]) -> int:
    return named["weight"].shape[1] * named["groups"]


def _folded_channels(named: dict[str, Any]) -> int:
    # An unknown size, -1, stays so.
    return named["x"].shape[1] // math.prod(named["window"])


def _grid(theta: Value, out_shape: Any, align_corners: bool) -> Outcome | None:
    if not _holds_values(out_shape):
        return None
    spatial = _sizes(out_shape)[2:]
    return _one([theta.shape[0], *spatial, len(spatial)], theta.dtype, theta)


RULES: dict[str, Rule] = {
    **{
        name: _resized(name, "output_size", _transposed_channels)
        for name in ("conv2d_transpose", "conv3d_transpose")
    },
    "unpool": _resized("unpool", "output_size"),
    "col2im": _resized("col2im", "size", _folded_channels),
    "affine_grid": _grid,
    **{name: _created(name) for name in ("full", "uniform", "gaussian", "randint")},
    "reshape": _reshaped,
    "view_shape": _reshaped,
    "expand": _expanded,
    "sum_to": _summed_to,
    "squeeze": _squeezed,
    "memcpy": _moved,
    "merge_selected_rows": _merged_rows,
    "get_tensor_from_selected_rows": _stored_rows,
    "to_dense": _densified,
    "bincount": _counted,
    "l2_norms": _norms,
    "optimizer_step_": lambda *args: Outcome(),
}
