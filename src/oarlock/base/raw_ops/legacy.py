"""The ops of `_legacy_C_ops`: operands by position, and then attributes as `"name", value`."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from oarlock import ops
from oarlock.base.raw_ops import calling
from oarlock.core.access import become, replace_data, unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor
from oarlock.exchange.binding import changes_nothing
from oarlock.exchange.signatures import LEGACY_OPS, Kind, Legacy
from oarlock.ir.operation import instances

# Operands, where they are not simply the declaration's tensors. `out` receives the
# results, and `_` changes none.
_OPERANDS = {
    "batch_norm": "x scale bias mean variance momentum _ _",
    "concat": "x out",
    "distribute_fpn_proposals": "fpn_rois rois_num _ _",
    "expand_as_v2": "x",
    "fill_constant": "out",
    "gather": "x index axis",
    "linspace": "start stop number",
    "lookup_table": "weight x",
    "lookup_table_v2": "weight x",
    "reshape2": "x shape",
    "slice": "input starts ends starts ends",
    "split": "x out",
}
# A call gives a second result for these, which only Paddle's backward pass reads.
_SPARE_RESULT = (
    "dropout", "flatten2", "flatten_contiguous_range", "nll_loss", "reshape2", "squeeze2",
    "transpose2", "unsqueeze2",
)  # fmt: skip
# Those of a file have their operands or results otherwise.
_NOT_CALLED = (
    "assert",
    "assign",
    "assign_value",
    "einsum",
    "rnn",
    "set_value",
    "unbind",
    "unique",
    "unstack",
)


def op_named(name: str) -> calling.RawOp:
    return calling.found("_legacy_C_ops", name, _look_up)


def _look_up(name: str) -> calling.RawOp | None:
    if name in _OWN:
        return lambda *arguments: _call_own(name, *_parted(name, arguments))
    if name not in LEGACY_OPS or name in _NOT_CALLED or "array" in name:
        return None
    return lambda *arguments: _call(name, LEGACY_OPS[name], *_parted(name, arguments))


def _parted(name: str, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    operands = list(itertools.takewhile(lambda each: not isinstance(each, str), arguments))
    names, values = arguments[len(operands) :: 2], arguments[len(operands) + 1 :: 2]
    if len(names) != len(values) or not all(isinstance(each, str) for each in names):
        raise TypeError(f"{name} takes its operands, and then names and values in turn")
    return operands, dict(zip(names, values, strict=True))


def _call(name: str, legacy: Legacy, operands: list[Any], attributes: dict[str, Any]) -> Any:
    parameters = legacy.op.parameters
    tensors = [key for key, each in parameters.items() if each.kind in (Kind.TENSOR, Kind.TENSORS)]
    order = _OPERANDS[name].split() if name in _OPERANDS else tensors
    if any(each is not None for each in operands[len(order) :]):
        raise TypeError(f"{name} takes {', '.join(order)}, and then names and values in turn")
    given: dict[str, Any] = {}
    for key in parameters:
        spellings = [each for each in legacy.sources.get(key, [key]) if each in attributes]
        values = [attributes.pop(each) for each in spellings]
        given[key] = next((each for each in values if not _is_empty(each)), None)
    for key, value in attributes.items():
        if not changes_nothing(key, value) or (key == "fix_seed" and value):
            raise NotImplementedError(f"Oarlock lacks the op {name} with {key}={value!r}")
    given |= {key: each for key, each in zip(order, operands, strict=False) if each is not None}
    if isinstance(given.get("value"), str):  # Text keeps every digit.
        text = given["value"]
        given["value"] = int(text) if text.lstrip("-").isdecimal() else float(text)
    results = calling.call(legacy.op, given)
    if "out" in given:
        for pair in zip(instances(given["out"], Tensor), instances(results, Tensor), strict=True):
            become(*pair)
        return given["out"]
    if name == "distribute_fpn_proposals":
        return results[0], results[2], results[1]
    return (results, None) if name in _SPARE_RESULT else results


def _is_empty(value: Any) -> bool:
    return isinstance(value, str | list | tuple) and not value


# Those that no model file has


def _call_own(name: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
    function = _OWN[name]
    known = inspect.signature(function).parameters
    for key, value in attributes.items():
        if key not in known and not changes_nothing(key, value):
            raise NotImplementedError(f"Oarlock lacks the op {name} with {key}={value!r}")
    return function(*operands, **{key: each for key, each in attributes.items() if key in known})


def _anchor_generator(
    features: Tensor,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Faster R-CNN's anchors around each cell, [height, width, anchors, 4], and their variances."""
    (step_x, step_y), corners = stride, []
    for ratio, size in itertools.product(aspect_ratios, anchor_sizes):
        width = math.floor(math.sqrt(step_x * step_y / ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        x, y = (size / step_x * width - 1) / 2, (size / step_y * height - 1) / 2
        corners.append([-x, -y, x, y])
    rows, columns = (
        ops.arange(count).astype(features.dtype) * step + offset * (step - 1)
        for count, step in zip(ops.sizes_of(features)[2:], (step_y, step_x), strict=True)
    )
    ys, xs = ops.meshgrid(rows, columns)
    anchors = ops.stack([xs, ys, xs, ys], -1).unsqueeze(2) + ops.to_tensor(corners, features.dtype)
    return anchors, ops.zeros_like(anchors) + ops.to_tensor(variances, features.dtype)


def _coalesce_tensor(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    fused: Tensor,
    *,
    copy_data: bool = False,
    set_constant: bool = False,
    constant: float = 0.0,
    use_align: bool = True,
    dtype: Any = None,
) -> tuple[Sequence[Tensor], Tensor]:
    """Makes `outputs` consecutive parts of the memory of `fused`, shaped like `inputs`."""
    active_mode().frozen("moving tensors into one buffer")
    if use_align:
        raise NotImplementedError("coalesce_tensor leaves no gaps here: pass use_align=False")
    sources = [unwrap(each).detach() for each in inputs]
    whole = torch.cat([each.flatten() for each in sources])
    if not copy_data:
        whole.fill_(constant if set_constant else 0)
    replace_data(fused, whole)
    parts = whole.split([each.numel() for each in sources])
    for output, part, source in zip(outputs, parts, sources, strict=True):
        replace_data(output, part.view(source.shape).detach())
    return outputs, fused


_OWN: dict[str, calling.RawOp] = {
    "anchor_generator": _anchor_generator,
    "coalesce_tensor": _coalesce_tensor,
}
