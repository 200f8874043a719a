"""Eager recomputation.

The function runs once, and autograd's graph of it stays, so hooks, aliases and the order of sums
are those of a plain call. Only the tensors that the graph saved are dropped. A log of the ops
brings them back.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks

from oarlock.compiler.recomputing import Draws, Rerun
from oarlock.core.access import set_data, unwrap
from oarlock.core.backends import BACKENDS
from oarlock.core.dispatch import casting, running_in
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.eager import unwrapped
from oarlock.core.errors import warn_of_fallback
from oarlock.core.mode import Mode
from oarlock.core.op import OPS, Effect, Op, Precision, Trait
from oarlock.core.places import torch_device
from oarlock.core.row_major import settled
from oarlock.core.tensor import Tensor
from oarlock.core.torch_private import version
from oarlock.distributed.fleet.recompute.replay import (
    Buffer,
    LoggedOp,
    Operand,
    Replay,
    Saved,
    whole_of,
)
from oarlock.ir.operation import Slot, filled, instances, mapped, written_positions

_UNSEEN_WRITE = "reads a tensor that code other than an op then changes"


def run_logged(mode: Mode, call: Callable[[], Any]) -> Any:
    """What `call` returns, with the tensors that its graph saved left for backward to remake."""
    if isinstance(mode, _Log):  # The outer call drops this one's tensors too.
        return call()
    log = _Log(mode)
    with running_in(log):
        result = call()
    if problem := log.drop_saved_tensors():
        warn_of_fallback(f"recompute saves no memory here, as the function {problem}")
    return result


class _Log(Mode):
    def __init__(self, outer: Mode) -> None:
        self._outer = outer
        self._steps: list[LoggedOp] = []
        self._buffers = weakref.WeakKeyDictionary[torch.UntypedStorage, Buffer]()
        self._problem: str | None = None

    def callee(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._outer.callee(function)

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        if op.parts is not None and Trait.CAST_AS_ONE in op.traits:
            with casting(None):  # Logged whole, it would hide what its parts save.
                return op.parts(*args)
        return self._logged(op, args, lambda: self._outer.apply(op, args))

    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        with torch.no_grad():
            args = [tensor, values]
            self._logged(OPS["assign_out_"], args, lambda: self._outer.overwrite(*args))

    def drop_saved_tensors(self) -> str | None:
        """Leaves what autograd saved to a replay. If it has to stay, returns the reason."""
        if self._problem is not None:
            return self._problem
        for buffer in {each.buffer for step in self._steps for each in step.operands}:
            buffer.give_back_if_lent()
        saved = (each() for step in self._steps for each in step.saved)
        wanted = {each for each in saved if each is not None and not self._is_input(each.tensor)}
        replay = Replay(self._steps, wanted)
        if replay.changed_input() is not None:
            return _UNSEEN_WRITE
        for each in wanted:
            each.drop(replay)
        return None

    def _logged(self, op: Op, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        arguments = unwrapped(args)
        # The log follows memory, so no tensor may move to other memory once it has been seen.
        tensors = [*map(settled, instances(arguments, torch.Tensor))]
        if not all(map(_is_plain, tensors)):
            self._problem = f"gives {op.name} a sparse or conjugated tensor"
        if self._problem is not None:
            return run()
        slots = map(Slot, range(len(tensors)))
        template = mapped(arguments, torch.Tensor, lambda _: next(slots))
        written = [tensors[at] for at in written_positions(op, template)]
        for each in tensors:
            self._note_read(each)
        step = LoggedOp(
            op,
            template,
            [Operand.of(each, self._buffer_of(each)) for each in tensors],
            [self._before_write(each) for each in written],
            torch.is_grad_enabled(),
            _draws_of(op, args),
        )

        def save(tensor: torch.Tensor) -> Saved:
            saved = Saved(tensor)
            step.saved.append(weakref.ref(saved))
            return saved

        with saved_tensors_hooks(save, Saved.take), step.transcript.writing():
            result = run()
            for each in instances(unwrapped([result]), torch.Tensor):
                settled(each)
            if not step.saved and _may_hide_saved_tensors(op, args, result):
                # The last operand is the first to get its gradient from `widened`.
                step.rerun = Rerun(_reversed_kernel(op, template), step.draws, step.transcript)
                set_data(result, *step.rerun.replace_history(tensors[::-1], [unwrap(result)]))
        for each in written:
            self._buffer_of(each).version = version(each)
        self._note_results(step, result, tensors)
        self._steps.append(step)
        return result

    def _buffer_of(self, tensor: torch.Tensor) -> Buffer:
        return self._buffers[tensor.untyped_storage()]

    def _is_input(self, tensor: torch.Tensor) -> bool:
        buffer = self._buffers.get(tensor.untyped_storage()) if _is_plain(tensor) else None
        return buffer is not None and buffer.is_borrowed

    def _note_read(self, tensor: torch.Tensor) -> None:
        """Memory that the log cannot account for is an input, and is kept."""
        buffer = self._buffers.get(tensor.untyped_storage())
        if buffer is None or not (buffer.is_borrowed or buffer.version == version(tensor)):
            buffer = self._buffers[tensor.untyped_storage()] = Buffer(tensor.detach())
        elif not buffer.is_borrowed:
            return
        buffer.reads.append((tensor.detach(), version(tensor)))

    def _before_write(self, tensor: torch.Tensor) -> Buffer:
        buffer = self._buffer_of(tensor)
        if buffer.is_borrowed:
            if buffer.changed_tensor() is not None:
                self._problem = _UNSEEN_WRITE
            buffer.initial, buffer.reads = whole_of(tensor).clone(), []
            buffer.version = version(tensor)
        return buffer

    def _note_results(self, step: LoggedOp, result: Any, operands: list[torch.Tensor]) -> None:
        known = {each.untyped_storage() for each in operands}
        for at, each in enumerate(instances(unwrapped([result]), torch.Tensor)):
            if _is_plain(each) and each.untyped_storage() not in known:
                known.add(each.untyped_storage())
                buffer = Buffer(version=version(each))
                step.made[at] = self._buffers[each.untyped_storage()] = buffer


def _is_plain(tensor: torch.Tensor) -> bool:
    return not (tensor.is_sparse or tensor.is_conj() or tensor.is_neg())


def _draws_of(op: Op, args: Sequence[Any]) -> Draws | None:
    if op.effect is not Effect.RANDOM:
        return None
    # A GPU has no generator until it is first used, which this op may be about to do.
    if "place" in op.parameters:
        backend = BACKENDS.get(torch_device(args[op.parameters.index("place")]).type)
        if backend is not None:
            backend.generators()
    return Draws.on_accelerators()


def _may_hide_saved_tensors(op: Op, args: Sequence[Any], result: Any) -> bool:
    """`kernels.widening` saves through hooks of its own, which shadow the log's."""
    if not (op.precision is Precision.HALF or Trait.WIDENS in op.traits) or op.writes:
        return False
    is_new = isinstance(result, Tensor) and not any(result is each for each in args)
    return (
        is_new
        and not result.is_leaf
        and unwrap(result).is_cpu
        and unwrap(result).dtype in HALF_TYPES
    )


def _reversed_kernel(op: Op, template: Sequence[Any]) -> Callable[..., list[torch.Tensor]]:
    return lambda *operands: [op.kernel(*filled(template, operands[::-1]))]
