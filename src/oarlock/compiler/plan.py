"""A plan: the code that runs one program for one list of fetches."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from oarlock import backends
from oarlock.compiler.driver import compiled
from oarlock.compiler.recorder import Recorder
from oarlock.compiler.replay import Replayer
from oarlock.core.console import writable
from oarlock.core.dispatch import casting
from oarlock.core.flags import PRINT_IR
from oarlock.core.places import device_label
from oarlock.core.schema import position_of
from oarlock.core.typing import Kind
from oarlock.ir import Program, Value, builtin
from oarlock.ir.operation import Literal
from oarlock.ir.verifier import verify


class Plan:
    """It works on a copy, and holds no size and no rate, so it serves until the program is edited.

    The values that the program's observers need are fetched after `fetches`.
    """

    def __init__(self, program: Program, fetches: Sequence[Value], device: torch.device) -> None:
        verify(program)
        self._is_printed = False
        self.program = copy = program.clone()
        recorder = Recorder(copy)
        with recorder.using(), casting(None):
            wanted = [recorder.current(each) for each in fetches]
            wanted += [value for each in copy.observers for value in each.values]
        copy.inherited = {}
        _place_on(copy, device)
        self.code, _ = compiled(copy, wanted, backends.backend_for(device))
        # Each input; its name in the scope, if it is state; and how that is usually stored.
        self.inputs = [
            (each, each.memory.state_name, (each.dtype.torch_type, each.ir_type.shape, device))
            for each in self.code.inputs
        ]
        state = {each for each, name, _ in self.inputs if name is not None}
        self.replayer = Replayer(self.code, device, resident=state)
        stores = [op for op in copy.global_block().ops if op.definition is builtin.SET_PARAMETER]
        self.initialised = {op.returned[0].name for op in stores}
        versions = [each for op in copy.global_block().ops for each in op.versions]
        self.written = {each.memory.state_name for each in versions if each.memory.state_name}

    def run(
        self, store: Callable[[str, torch.Tensor], torch.Tensor], inputs: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        """`inputs` are the contents of `code.inputs`. A result may share memory with anything."""
        results = self.replayer.run(list(inputs), store)
        if PRINT_IR.value and not self._is_printed:
            self._is_printed = True
            print(writable(f"{self.program}{self.code.kernels()}"))
        return results


def _place_on(program: Program, device: torch.device) -> None:
    """The executor's place is where every tensor is made, whatever was current when recording."""
    for op in program.global_block().walk():
        if op.definition is builtin.CONSTANT:
            op.set_arguments([Literal(op.arguments()[0].data.to(device))])
        elif (at := position_of(op.definition, Kind.DEVICE)) is not None:
            arguments = list(op.arguments())
            arguments[at] = device_label(device)
            op.set_arguments(arguments)
