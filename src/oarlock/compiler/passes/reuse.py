"""Lets a pointwise op write its result over an operand that nothing needs afterwards.

That memory is in the cache already, and fresh memory is not.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.compiler.passes.lifetimes import Lifetimes
from oarlock.ir import Block, Operation, Value

_ATEN = torch.ops.aten


def _add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    # Sizes that were unknown may turn out to broadcast.
    return x.add_(y) if x.shape == y.shape else x + y


def _relu_backward(grad: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    return _ATEN.threshold_backward.grad_input(grad, out, 0, grad_input=grad)


def _gelu_backward(grad: torch.Tensor, x: torch.Tensor, approximate: str) -> torch.Tensor:
    return _ATEN.gelu_backward.grad_input(grad, x, approximate=approximate, grad_input=grad)


# Each does what the op's kernel does, in its first operand.
_IN_PLACE: dict[str, Callable[..., Any]] = {
    "add": _add,
    "relu": torch.relu_,
    "relu_backward": _relu_backward,
    "gelu_backward": _gelu_backward,
}


def reuse_buffers(block: Block) -> None:
    """Only in the global block: a nested one may be differentiated as a whole."""
    lifetimes = Lifetimes(block)
    for op in block.ops:
        kernel = _IN_PLACE.get(op.definition.name)
        if kernel is None or op.is_taped or not _is_uniform(op):
            continue
        if op.definition.name == "add" and not lifetimes.may_overwrite(op.operand(0)):
            op._set_arguments(op.arguments()[::-1])
        if lifetimes.may_overwrite(op.operand(0)):
            op.kernel = kernel


def _is_uniform(op: Operation) -> bool:
    """Whether its operands, two for an `add`, have the result's type and layout."""
    result = op.returned[0]._type

    def fits(value: Value) -> bool:
        return value._type == result and value._type.layout == result.layout

    has_operands = op.definition.name != "add" or len(op._operands) == 2
    return has_operands and op.returned[0].is_dense_tensor_type() and all(map(fits, op._operands))
