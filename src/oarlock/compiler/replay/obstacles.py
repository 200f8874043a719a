"""Finds what a graph could not repeat: all that the host does with a device's values."""

from __future__ import annotations

import traceback
from typing import Any

import torch

from oarlock.compiler.codegen import Code
from oarlock.core.errors import LOCATIONS
from oarlock.core.graph_memory import GraphMemory
from oarlock.core.op import OPS, Effect, tensors_in
from oarlock.core.torch_private import KernelInterceptor
from oarlock.ir import builtin
from oarlock.ir.types import Kind

_READS, _TALKS = "reads a value on the host", "talks to other processes"
_COPIES = (torch.ops.aten._to_copy, torch.ops.aten.copy_)


def obstacle_in(code: Code) -> str | None:
    """What the program's text shows. Whether a branch reads the device, only a run does."""
    for op in code.program.global_block().walk():
        if any(each.ir_type.kind is Kind.SELECTED_ROWS for each in op.results()):
            return f"it has a sparse gradient, at {op.location}"
        if op.definition is builtin.SET_PARAMETER:
            return f"it makes state, at {op.location}"
        if op.definition.effect is Effect.REPORTS and op.definition is not OPS["require"]:
            return f"it needs Python for {op.definition.name}, at {op.location}"
        if "receipt" in op.definition.writes:
            return f"it {_TALKS}, at {op.location}"
    return None


def _running_line() -> str:
    """Where the op that is running was recorded."""
    stack = traceback.walk_stack(None)
    found = (frame.f_globals.get(LOCATIONS, {}).get(line) for frame, line in stack)
    return next(filter(None, found), "an unknown line")


class Lookout(KernelInterceptor):
    """Watches a run's kernels. What the host works out from sizes alone is the same in every run
    with those sizes, and so is no obstacle."""

    def __init__(self, memory: GraphMemory) -> None:
        super().__init__()
        self._memory = memory
        self.obstacle: str | None = None

    def note(self, deed: str = _READS) -> None:
        if self.obstacle is None and not self._memory.is_uploading:
            self.obstacle = f"it {deed}, at {_running_line()}"

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given = func(*args, **kwargs or {}), [*args, *(kwargs or {}).values()]
        if any(isinstance(each, torch.Generator) for each in given):
            self.note("draws random numbers from a seed of its own")
        elif deed := self._deed(func, [*tensors_in(given)], [*tensors_in(result)]):
            self.note(deed)
        return result

    def _deed(
        self, func: Any, operands: list[torch.Tensor], results: list[torch.Tensor]
    ) -> str | None:
        tensors, tags = operands + results, func.tags
        elsewhere = [x for x in tensors if x.device != self._memory.device and not x.is_meta]
        if "c10d" in func.namespace:
            return _TALKS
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
