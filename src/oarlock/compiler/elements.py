"""Follows sizes through the small integer tensors that hold them.

`x.reshape([paddle.shape(x)[0] * 2, -1])` has sizes that can be proved only if the recorder knows
what the slice and the product of a shape hold.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from oarlock.compiler.inference import called
from oarlock.core import dtypes
from oarlock.core.op import Trait
from oarlock.core.symbols import Expression, new_integer
from oarlock.ir import Operation, Value, builtin
from oarlock.ir.operation import filled, instances

_MOST_ELEMENTS = 16


def note_elements(op: Operation) -> None:
    """Sets the `elements` of the op's results, where they follow from its operands'."""
    if not op.returned or not all(map(_may_hold_sizes, op.returned)):
        return
    if op.definition is builtin.CONSTANT:
        found = [op.arguments()[0].data.tolist()] if op.arguments()[0].data.is_cpu else []
    elif op.definition.elements is not None:
        found = [_by_rule(op)]
    elif Trait.REARRANGES in op.definition.traits:
        found = _rearranged(op)
    else:
        return
    for result, elements in zip(op.returned, found, strict=False):
        array = np.array(elements, object)
        if all(type(each) in (int, Expression) and _fits(each, result) for each in array.flat):
            result.elements = np.broadcast_to(array, result.ir_type.shape)


def _may_hold_sizes(value: Value) -> bool:
    is_small = value.ir_type.is_static and math.prod(value.ir_type.shape) <= _MOST_ELEMENTS
    return is_small and value.dtype in (dtypes.int32, dtypes.int64)


def _fits(element: Any, value: Value) -> bool:
    return not isinstance(element, int) or abs(element) <= torch.iinfo(value.dtype.torch_type).max


def _by_rule(op: Operation) -> Any:
    assert op.definition.elements is not None
    try:
        return called(op.definition.elements, op.definition, op.arguments())
    except ZeroDivisionError:  # For the run to report, if it gets this far.
        return None


def _rearranged(op: Operation) -> list[Any]:
    """The kernel is run on each element's number, which says where each comes from."""
    data = list(instances(op.arguments()[0], Value))
    if len(data) != len(op.inputs) or not all(map(_may_hold_sizes, data)):
        return []
    pool: list[Any] = []
    numbered = []
    for each in data:
        count = math.prod(each.shape)
        numbered.append(torch.arange(len(pool), len(pool) + count, device="cpu").view(each.shape))
        pool += (
            [new_integer() for _ in range(count)] if each.elements is None else each.elements.flat
        )
    results = op.definition.kernel(*filled(op.template, numbered))
    return [np.array(pool, object)[each.numpy()] for each in instances(results, torch.Tensor)]
