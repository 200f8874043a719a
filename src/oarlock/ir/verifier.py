"""Checks that a program is well formed."""

from __future__ import annotations

from oarlock.ir import builtin
from oarlock.ir.block import Block
from oarlock.ir.operation import Operation
from oarlock.ir.program import Program
from oarlock.ir.types import Kind, TensorType
from oarlock.ir.value import Use, Value

_BLOCK_COUNTS = {builtin.IF: 2, builtin.WHILE: 2, builtin.RECOMPUTE: 1}


def verify(program: Program) -> None:
    """Raises a ValueError that names the first faulty op and the line that recorded it."""
    _verify_block(program.global_block())


def _verify_block(block: Block) -> None:
    defined = {*block.positional, *block.keywords.values()}
    for op in block.ops:
        if problem := _problem(op, block, defined):
            raise ValueError(f"{op.name()}, recorded at {op.location}, {problem}")
        for nested in op.nested:
            _verify_block(nested)
        defined.update(op.results())


def _problem(op: Operation, block: Block, defined: set[Value]) -> str | None:
    for position, operand in enumerate(op.inputs):
        if operand not in defined:
            return f"uses {operand.ir_type} as operand {position} before its block defines it"
        if Use(op, position) not in operand.uses:
            return f"is missing from the uses of its operand {position}"
    for result in op.results():
        if any(
            use.operation.parent is not block or use.source() is not result for use in result.uses
        ):
            return "has a result that lists a use which does not exist"
    if op.definition in builtin.NAMED and block.parent_block is not None:
        return "belongs in the global block"
    if (op.definition is builtin.YIELD) != (op is block.last_op and block.parent_block is not None):
        return "is misplaced: a nested block, and no other, ends with a yield"
    if not _fit([op.inputs[each].ir_type for each in op.written], op.versions):
        return "changes the type of a tensor that it writes"
    if builtin.is_gradient(op.definition):
        tape, _, wanted = op.arguments()
        if not isinstance(tape, Value) or tape.ir_type.kind is not Kind.TAPE:
            return "needs a tape"
        if len(wanted) != len(op.returned):
            return "needs a result for each wanted gradient"
    return _control_flow_problem(op)


def _control_flow_problem(op: Operation) -> str | None:
    is_py_layer = op.definition is builtin.PY_LAYER
    count = max(len(op.attrs()["cases"]), 1) if is_py_layer else _BLOCK_COUNTS.get(op.definition, 0)
    if len(op.nested) != count or not all(each.last_op for each in op.nested):
        return f"needs {count} blocks, none of them empty"
    if not count:
        return None
    inputs = [each.ir_type for each in op.arguments()[-1]]
    if not all(_fit(inputs, block.positional) for block in op.nested):
        return "has a block whose arguments are not its inputs"
    yields = [[each.ir_type for each in block.ops[-1].inputs] for block in op.nested]
    if is_py_layer:  # Its blocks yield gradients.
        yields = [inputs[: op.attrs()["count"]]]
    if op.definition is builtin.WHILE:
        if len(yields.pop(0)) != 1:
            return "needs one condition"
        yields.append(inputs[: len(op.returned)])
    return None if all(_fit(each, op.returned) for each in yields) else "yields the wrong types"


def _fit(types: list[TensorType], values: list[Value]) -> bool:
    return len(types) == len(values) and all(
        type_.dtype is value.dtype and type_.admits(value.ir_type.shape)
        for type_, value in zip(types, values, strict=True)
    )
