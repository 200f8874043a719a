"""Lets a pointwise op write its result over an operand that nothing needs afterwards.

That memory is in the cache already, and fresh memory is not.
"""

from __future__ import annotations

from oarlock.compiler.passes.lifetimes import Lifetimes
from oarlock.core.op import Trait
from oarlock.ir import Block, Operation, Value


def reuse_buffers(block: Block) -> None:
    """Only in the global block: a nested one may be differentiated as a whole."""
    lifetimes = Lifetimes(block)
    for op in block.ops:
        kernel = op.definition.overwriting
        if kernel is None or op.is_taped or not _is_uniform(op):
            continue
        if Trait.COMMUTES in op.definition.traits and not lifetimes.may_overwrite(op.operand(0)):
            op.set_arguments(op.arguments()[::-1])
        if lifetimes.may_overwrite(op.operand(0)):
            op.kernel = kernel


def _is_uniform(op: Operation) -> bool:
    """Whether its operands, two if it commutes, have the result's type and layout."""
    result = op.returned[0].ir_type

    def fits(value: Value) -> bool:
        return value.ir_type == result and value.ir_type.layout == result.layout

    has_operands = Trait.COMMUTES not in op.definition.traits or len(op.inputs) == 2
    return has_operands and op.returned[0].is_dense_tensor_type() and all(map(fits, op.inputs))
