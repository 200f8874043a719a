"""Functions of tensors that write where they are told to, so their operands may lie in the arena.

`Trace.library` is for those that make their own results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from oarlock.backends.triton.memory import Memory, View
from oarlock.fusion.launches import Call
from oarlock.fusion.trace import Trace
from oarlock.ir.operation import instances, mapped


@dataclass
class FunctionJob:
    """`arguments` has a `View` for each tensor, inside lists and tuples too."""

    function: Callable[..., object]
    arguments: tuple[Any, ...]

    def prepare(self, device: torch.device) -> None:
        pass

    def __call__(self, memory: Memory) -> None:
        self.function(*mapped(self.arguments, View, memory.tensor))


def call(
    t: Trace,
    function: Callable[..., object],
    *arguments: Any,
    fills: Sequence[torch.Tensor] = (),
    changes: Sequence[torch.Tensor] = (),
) -> None:
    """Traces `function(*arguments)`, which must keep none of them.

    Of those, it `fills` some without reading them, and `changes` others.
    """

    def view_of(x: torch.Tensor) -> View:
        return View(t.buffer(x), x.dtype, x.shape, x.stride(), int(x.storage_offset()))

    filled = set(map(id, fills))
    reads = [t.buffer(x) for x in instances(arguments, torch.Tensor) if id(x) not in filled]
    job = FunctionJob(function, mapped(arguments, torch.Tensor, view_of))
    t.add(Call(job, reads, [t.buffer(each) for each in (*fills, *changes)]))
