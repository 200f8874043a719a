"""Finds what a graph could not repeat: all that the host does with a device's values."""

from __future__ import annotations

import traceback
from typing import Any

import torch

from oarlock.compiler.codegen import Code
from oarlock.core.graph_memory import GraphMemory
from oarlock.core.op import OPS, Effect, tensors_in
from oarlock.core.torch_private import KernelInterceptor
from oarlock.ir import Operation, builtin
from oarlock.ir.types import Kind

_READS = "reads a value on the host"
_COPIES = (torch.ops.aten._to_copy, torch.ops.aten.copy_)


def obstacle_in(code: Code) -> str | None:
    """What the program's text shows. Whether a branch reads the device, only a run does."""
    for op in code.program.global_block().walk():
        if any(each.ir_type.kind is Kind.SELECTED_ROWS for each in op.results()):
            return _blaming(op, "has a sparse gradient, whose size depends on data")
        if op.definition is builtin.SET_PARAMETER:
            return _blaming(op, "makes state")
        if op.definition.effect is Effect.REPORTS and op.definition is not OPS["require"]:
            return _blaming(op, "hands values to Python")
    return None


def _blaming(op: Operation | None, deed: str) -> str:
    return f"it {deed}" if op is None else f"{op.definition.name} at {op.location} {deed}"


class Lookout(KernelInterceptor):
    """Watches a run's kernels. What the host works out from sizes alone is the same in every run
    with those sizes, and so is no obstacle."""

    def __init__(self, code: Code, memory: GraphMemory) -> None:
        super().__init__()
        self._code, self._memory = code, memory
        self.obstacle: str | None = None

    def note(self, deed: str = _READS) -> None:
        if self.obstacle is None and not self._memory.is_uploading:
            self.obstacle = _blaming(self._code.op_in(traceback.walk_stack(None)), deed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        operands = [*tensors_in([args, [*(kwargs or {}).values()]])]
        if deed := self._deed(func, operands, [*tensors_in(result)]):
            self.note(deed)
        return result

    def _deed(
        self, func: Any, operands: list[torch.Tensor], results: list[torch.Tensor]
    ) -> str | None:
        tensors, tags = operands + results, func.tags
        elsewhere = [x for x in tensors if x.device != self._memory.device and not x.is_meta]
        if "c10d" in func.namespace:
            return "talks to other processes"
        if all(x.device != self._memory.device for x in tensors):
            is_drawn = elsewhere and torch.Tag.nondeterministic_seeded in tags
            return "draws random numbers on the host" if is_drawn else None
        if torch.Tag.data_dependent_output in tags:
            return _READS
        if any(x.layout is not torch.strided for x in tensors) or _sizes_vary(func, operands):
            return "has a result whose size depends on data"
        # A 0-D operand on the host is passed as a number, and attention returns its seed there.
        is_copied = func.overloadpacket in _COPIES and elsewhere
        if is_copied or any(x.ndim and x.device != self._memory.device for x in operands):
            return "moves values between the host and the device"
        return None


def _sizes_vary(func: Any, operands: list[torch.Tensor]) -> bool:
    if func.overloadpacket is torch.ops.aten.index:
        return any(each.dtype in (torch.bool, torch.uint8) for each in operands[1:])
    return torch.Tag.dynamic_output_shape in func.tags
