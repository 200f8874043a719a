"""Runs logged ops again, to give autograd back the tensors that it saved."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import saved_tensors_hooks

from oarlock.compiler.recomputing import Draws, Rerun
from oarlock.core.loans import Claim, claim_on
from oarlock.core.op import Op
from oarlock.core.torch_private import version
from oarlock.ir.operation import filled, instances
from oarlock.kernels.transcripts import Transcript


@dataclass(eq=False)
class Buffer:
    """One allocation. The log follows memory rather than tensors, so aliases need no thought."""

    # What it held at the start, unless a logged op made it.
    initial: torch.Tensor | None = None
    # While `initial` is the user's own memory: each tensor that it was read through, and when.
    reads: list[tuple[torch.Tensor, int]] = field(default_factory=list)
    # Otherwise: its version after the last logged write.
    version: int = 0
    # In place of `initial`, for a sharded weight.
    claim: Claim | None = None

    @property
    def is_borrowed(self) -> bool:
        return bool(self.reads)

    def give_back_if_lent(self) -> None:
        if self.is_borrowed and self.changed_tensor() is None:
            self.claim = claim_on(self.reads[0][0])
        if self.claim is not None:
            self.initial, self.reads = None, []

    def contents(self) -> torch.Tensor:
        """What a replay starts from, and may write to unless it is the user's."""
        if self.claim is not None:
            return self.claim.redeem()
        assert self.initial is not None
        return self.initial if self.is_borrowed else self.initial.clone()

    def changed_tensor(self) -> torch.Tensor | None:
        return next((tensor for tensor, seen in self.reads if version(tensor) != seen), None)


class Operand(NamedTuple):
    """A tensor, as a place in a buffer."""

    buffer: Buffer
    dtype: torch.dtype
    geometry: tuple[Any, ...]
    requires_grad: bool

    @classmethod
    def of(cls, tensor: torch.Tensor, buffer: Buffer) -> Operand:
        geometry = (tensor.shape, tensor.stride(), tensor.storage_offset())
        return cls(buffer, tensor.dtype, geometry, tensor.requires_grad)

    def within(self, memory: torch.Tensor) -> torch.Tensor:
        if memory.dtype is not self.dtype:
            raw = whole_of(memory).view(torch.uint8)
            memory = raw[: len(raw) - len(raw) % self.dtype.itemsize].view(self.dtype)
        return memory.as_strided(*self.geometry).detach().requires_grad_(self.requires_grad)


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    """All of the memory that `tensor` is a part of, flat."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((count,), (1,), 0)


class Saved:
    """What autograd holds in place of a tensor that it saved."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor: Any = tensor.detach()
        self.version = version(tensor)
        self.replay: Replay | None = None
        self.is_overwritten = False

    def drop(self, replay: Replay) -> None:
        self.is_overwritten = version(self.tensor) != self.version
        self.tensor, self.replay = None, replay

    def refill(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.detach().clone() if self.is_overwritten else tensor.detach()

    def take(self) -> torch.Tensor:
        """Autograd's unpack hook. The first dropped tensor that is asked for runs the replay."""
        if self.replay is None:
            # PyTorch makes this check itself, except for tensors that were saved through hooks.
            if version(self.tensor) != self.version:
                raise _changed(self.tensor)
            return self.tensor
        if self.tensor is None:
            self.replay.run()
        # So a graph that is retained stays small too.
        tensor, self.tensor = self.tensor, None
        return tensor


@dataclass
class LoggedOp:
    """One op call, after the precision policy."""

    op: Op
    template: Sequence[Any]
    operands: list[Operand]
    written: list[Buffer]
    records_grad: bool
    draws: Draws | None
    transcript: Transcript = field(default_factory=Transcript)
    # The results that are new memory, by position.
    made: dict[int, Buffer] = field(default_factory=dict)
    # Weak, as backward frees each when it has passed.
    saved: list[weakref.ref[Saved]] = field(default_factory=list)
    # For an op whose own graph was replaced by a node that saves the operands, last first.
    rerun: Rerun | None = None

    def dropped(self) -> dict[int, Saved]:
        alive = enumerate(each() for each in self.saved)
        return {at: each for at, each in alive if each is not None and each.replay is not None}

    def run(self, operands: list[torch.Tensor]) -> list[torch.Tensor]:
        """Refills what the op saved, and returns its results."""
        dropped, positions = self.dropped(), iter(range(len(self.saved)))

        def refill(tensor: torch.Tensor) -> None:
            if (at := next(positions, None)) is None:
                raise RuntimeError(f"recompute: {self.op.name} saved more than it did at first")
            if at in dropped:
                dropped[at].refill(tensor)

        if self.rerun is not None:
            for each in reversed(operands):
                refill(each)
            trace = self.rerun.trace(operands[::-1])
            self.rerun.ready = trace if any(each() for each in self.saved) else None
            return list(trace.outputs)
        with (
            torch.set_grad_enabled(self.records_grad),
            saved_tensors_hooks(refill, lambda nothing: nothing),
            self.transcript.again(),
            nullcontext() if self.draws is None else self.draws.again(),
        ):
            if self.written:
                operands = [_Writable.apply(each) for each in operands]
            results = self.op.kernel(*filled(self.template, operands))
        if next(positions, None) is not None:
            raise RuntimeError(f"recompute: {self.op.name} saved less than it did at first")
        return list(instances(results, torch.Tensor))


class Replay:
    """The steps that some saved tensors depend on."""

    def __init__(self, log: Sequence[LoggedOp], wanted: set[Saved]) -> None:
        # Each step, with the buffers that no later one reads.
        self._steps: list[tuple[LoggedOp, set[Buffer]]] = []
        needed: set[Buffer] = set()
        for step in reversed(log):
            changed = {*step.made.values(), *step.written}
            if changed & needed or any(each() in wanted for each in step.saved):
                read = {each.buffer for each in step.operands}
                self._steps.append((step, (read | changed) - needed))
                needed |= read
        self._steps.reverse()
        # In the order of use, which sharded ranks then agree on.
        used = dict.fromkeys(each.buffer for step, _ in self._steps for each in step.operands)
        self._inputs = [each for each in used if each.initial is not None or each.claim]

    def changed_input(self) -> torch.Tensor | None:
        changed = (each.changed_tensor() for each in self._inputs)
        return next((each for each in changed if each is not None), None)

    def run(self) -> None:
        """Refills the dropped tensors. It frees each buffer after its last use."""
        if (changed := self.changed_input()) is not None:
            raise _changed(changed)
        with torch.no_grad():
            memory = {each: each.contents() for each in self._inputs}
            for step, finished in self._steps:
                results = step.run([each.within(memory[each.buffer]) for each in step.operands])
                memory |= {x: results[at].detach().contiguous() for at, x in step.made.items()}
                for buffer in finished:
                    del memory[buffer]


class _Writable(torch.autograd.Function):
    """The same memory, as a tensor that is not a leaf: autograd lets an op write to that."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.detach()


def _changed(tensor: torch.Tensor) -> RuntimeError:
    return RuntimeError(
        f"a tensor of shape {list(tensor.shape)} that recompute needs has been modified by an "
        "inplace operation, such as an optimizer step, since forward"
    )
