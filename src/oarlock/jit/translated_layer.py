"""A layer that calls a saved program's ops, one by one.

They go through the dispatch like any others. So it can be trained, run under `auto_cast`, and
captured again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from oarlock.core.dispatch import active_mode, active_policy, casting, dispatch
from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Program, Value, builtin
from oarlock.ir.operation import filled, instances
from oarlock.jit.arguments import checked_input
from oarlock.nn import Layer
from oarlock.ops.conversion import host_tensor
from oarlock.static import nn as control_flow
from oarlock.static.input_spec import InputSpec

if TYPE_CHECKING:
    from oarlock.exchange import Model


class TranslatedLayer(Layer):
    """What `jit.load` returns. Its members are `param_0`, `param_1`... and `buffer_0`...

    It was saved in eval mode, so `train()` does not bring dropout back.
    """

    _CACHES = ("_model",)

    def __init__(self, model: Model, nested: Callable[[Sequence[Tensor]], Any]) -> None:
        super().__init__()
        self._model, self._nested = model, nested
        self._members: dict[str, str] = {}
        for value, contents in model.state.items():
            tensor = host_tensor(contents, value.dtype)
            if isinstance(value, Parameter):
                member = f"param_{len(self._parameters)}"
                name = f"{self.full_name()}.{value.name}"
                self.add_parameter(
                    member, Parameter(tensor, name=name, trainable=not value.stops_flow)
                )
            else:
                member = f"buffer_{len(self._buffers)}"
                self.register_buffer(member, tensor)
            self._members[value.name] = member
        self.eval()

    def program(self, method_name: str = "forward") -> Program:
        """The saved program, which ends in a fetch of its results."""
        if method_name != "forward":
            raise ValueError(f"only forward is saved, not {method_name!r}")
        return self._model.program

    def forward(self, *inputs: Any, **named: Any) -> Any:
        """Takes each saved input, by position or name. Results are nested as they were saved."""
        names = [each.name for each in self._model.inputs]
        given = dict(zip(names, inputs, strict=False)) | named
        if len(inputs) + len(named) != len(names) or given.keys() != set(names):
            raise TypeError(f"the saved model takes the tensors {names}")
        self._model = model = self._model.accepting([np.shape(given[name]) for name in names])
        tensors = {each: getattr(self, self._members[each.name]) for each in model.state}
        for feed in model.inputs:
            spec = InputSpec(list(feed.shape), feed.dtype)
            tensors[feed] = checked_input(given[feed.name], spec, feed.name)
        return self._nested(_run(model.program.global_block(), tensors))


def _run(block: Block, tensors: dict[Value, Any]) -> list[Tensor]:
    *ops, last = block.ops
    last_reader = {operand: op for op in block.ops for operand in op.inputs}
    for op in ops:
        if op.definition in builtin.NAMED:
            continue
        operands = [tensors[each] for each in op.inputs]
        with torch.set_grad_enabled(torch.is_grad_enabled() and op.origin.records_grad):
            results = list(instances(_call(op, operands), Tensor))
        tensors.update(zip(op.returned, results, strict=False))
        tensors.update(zip(op.versions, (operands[at] for at in op.written), strict=True))
        for each in op.inputs:
            if last_reader[each] is op:
                tensors.pop(each, None)
    return [tensors[each] for each in last.inputs]


def _call(op: Operation, operands: list[Tensor]) -> Any:
    def running(block: Block, *arguments: Tensor) -> list[Tensor]:
        return _run(block, dict(zip(block.positional, arguments, strict=True)))

    if op.definition is builtin.CONSTANT:
        return active_mode().constant(host_tensor(op.arguments()[0].data))
    if op.definition is builtin.IF:
        condition, *inputs = operands
        first, second = op.nested
        return control_flow.cond(
            condition, lambda: running(first, *inputs), lambda: running(second, *inputs)
        )
    if op.definition is builtin.WHILE:
        (test, body), count = op.nested, len(op.returned)
        fixed = operands[count:]
        return control_flow.while_loop(
            lambda *carried: running(test, *carried, *fixed)[0],
            # A loop variable is a value, and the body may write to it.
            lambda *carried: running(body, *(each.clone() for each in carried), *fixed),
            operands[:count],
        )
    if op.nested:
        return running(op.nested[0], *operands)
    with casting(active_policy.get() if op.origin.in_fp16_guard else None):
        return dispatch(op.definition, filled(op.template, operands))
