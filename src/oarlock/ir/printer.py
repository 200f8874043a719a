"""Programs as text, for people."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from oarlock.ir.block import Block
from oarlock.ir.operation import Operation, Slot, instances, mapped
from oarlock.ir.value import Value


class _Text(str):
    __repr__ = str.__str__


def program_text(block: Block) -> str:
    """One op a line, as `%result: type = name(operands, attribute=...)`. Defaults are left out."""
    return "\n".join(_Printer().block(block))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def block(self, block: Block) -> Iterator[str]:
        arguments = [self._define(each) for each in block.positional]
        arguments += [f"{name!r} = {self._define(each)}" for name, each in block.keywords.items()]
        yield f"({', '.join(arguments)}) {{" if arguments else "{"
        for op in block.ops:
            yield f"  {self._operation(op)}"
            for nested in op.nested:
                yield from (f"  {line}" for line in self.block(nested))
        yield "}"

    def _operation(self, op: Operation) -> str:
        defaults = inspect.signature(op.definition.kernel).parameters
        shown = []
        for name, argument in zip(op.definition.parameters, op.template, strict=True):
            text = repr(mapped(argument, Slot, lambda slot: self._use(op.inputs[slot.position])))
            if any(instances(argument, Slot)):
                shown.append(f"mut {text}" if name in op.definition.writes else text)
            elif name not in defaults or text != repr(defaults[name].default):
                shown.append(f"{name}={text}")
        results = ", ".join(map(self._define, op.results()))
        call = f"{'view ' * op.is_view}{op.name()}({', '.join(shown)})"
        return f"{results} = {call}" if results else call

    def _define(self, value: Value) -> str:
        self._names[value] = f"%{len(self._names)}"
        return f"{self._names[value]}: {value.ir_type}"

    def _use(self, value: Value) -> Any:
        return _Text(self._names.get(value, "%undefined"))
