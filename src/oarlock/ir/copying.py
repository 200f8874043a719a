"""Copies operations into another block."""

from __future__ import annotations

from collections.abc import Callable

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
        for argument in source._args:
            self._pair(argument, target.add_arg(argument._type))
        for name, argument in source._kwargs.items():
            self._pair(argument, target.add_kwarg(name, argument._type))
        for op in source.ops:
            if not self._skips(op) and all(each in self.copies for each in op._operands):
                self.copy_op(op, target)
                continue
            if op is source._last and source.parent_op is not None:
                raise ValueError(
                    f"{source.parent_op!r} returns the result of an op that is left out"
                )
            for version, position in zip(op.versions, op.written, strict=True):
                if op._operands[position] in self.copies:
                    self.copies[version] = self.copies[op._operands[position]]

    def copy_op(self, op: Operation, target: Block) -> Operation:
        blocks = [Block(target.program, target) for _ in op._blocks]
        for source, block in zip(op._blocks, blocks, strict=True):
            self.copy_block(source, block)
        arguments = filled(op.template, [self.copies[each] for each in op._operands])
        twin = target._insert(Operation(op.definition, arguments, op.outcome(), op.origin, blocks))
        if op.tape is not None:
            twin.taped()
        for original, copy in zip(op.results(), twin.results(), strict=True):
            self._pair(original, copy)
        return twin

    def _pair(self, original: Value, copy: Value) -> None:
        copy._stops, copy._name = original._stops, original._name
        copy.elements = original.elements
        copy._take_settings(original)
        self.copies[original] = copy
