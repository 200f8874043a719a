"""Copies operations into another block."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.core.access import given_name, set_given_name
from oarlock.ir.block import Block
from oarlock.ir.operation import Operation, filled
from oarlock.ir.value import Value


class Copier:
    """`copies` maps each original value to its copy.

    An op that `skips` chooses is left out, and so is any that needs its results. What it would
    have written keeps its old version.
    """

    def __init__(self, skips: Callable[[Operation], bool] = lambda op: False) -> None:
        self.copies: dict[Value, Value] = {}
        self._skips = skips

    def copy_block(self, source: Block, target: Block) -> None:
        for argument in source.positional:
            self._pair(argument, target.add_arg(argument.ir_type))
        for name, argument in source.keywords.items():
            self._pair(argument, target.add_kwarg(name, argument.ir_type))
        for op in source.ops:
            if not self._skips(op) and all(each in self.copies for each in op.inputs):
                self.copy_op(op, target)
                continue
            if op is source.last_op and source.parent_op is not None:
                raise ValueError(
                    f"{source.parent_op!r} returns the result of an op that is left out"
                )
            for version, position in zip(op.versions, op.written, strict=True):
                if op.inputs[position] in self.copies:
                    self.copies[version] = self.copies[op.inputs[position]]

    def copy_op(self, op: Operation, target: Block) -> Operation:
        blocks = [Block(target.program, target) for _ in op.nested]
        for source, block in zip(op.nested, blocks, strict=True):
            self.copy_block(source, block)
        arguments = filled(op.template, [self.copies[each] for each in op.inputs])
        twin = target.insert(Operation(op.definition, arguments, op.outcome(), op.origin, blocks))
        if op.tape is not None:
            twin.taped()
        for original, copy in zip(op.results(), twin.results(), strict=True):
            self._pair(original, copy)
        return twin

    def _pair(self, original: Value, copy: Value) -> None:
        copy.stops_flow = original.stops_flow
        set_given_name(copy, given_name(original))
        copy.elements = original.elements
        copy._take_settings(original)
        self.copies[original] = copy
