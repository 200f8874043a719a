"""A model that is ready to run, which a predictor shares with its clones."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from oarlock.compiler.passes import rules
from oarlock.compiler.passes.driver import rewrite
from oarlock.compiler.plan import Plan
from oarlock.compiler.regions import tracing_after
from oarlock.core.access import unwrap
from oarlock.core.dispatch import casting, running_in
from oarlock.core.inspection import is_inspecting
from oarlock.core.mode import EAGER
from oarlock.core.processes import core_count
from oarlock.exchange import Model
from oarlock.inference.folding import fold_into_convolutions, uses_running_statistics
from oarlock.inference.narrowing import Narrowing
from oarlock.ir import Block, Operation, Program, Value, builtin
from oarlock.ir.copying import Copier
from oarlock.ir.operation import Literal, Outcome
from oarlock.kernels.forking import is_forked_child

# Planning a size costs a few runs op by op, so it pays only for a size that keeps coming.
_UNPLANNED_RUNS = 2
# But with this many elements for each thread, it costs less than the first run saves.
_ELEMENTS_WORTH_PLANNING = 1 << 17

State = dict[str, torch.Tensor]


class _Variant(NamedTuple):
    """The code for inputs that fit these."""

    inputs: list[Value]
    is_inspected: bool
    plan: Plan


class Engine:
    """Any number of threads may run it, each with a `new_state` of its own."""

    def __init__(
        self,
        model: Model,
        device: torch.device,
        threads: int | None = None,
        narrowing: Narrowing | None = None,
    ) -> None:
        self.device, self._model, self._narrowing = device, model, narrowing
        self._threads = threads and min(threads, core_count())
        self._lock, self._has_run = threading.Lock(), False
        self.why_not_replayed: str | None = "it has not run yet"
        self._weights: State = {}
        self._variants: list[_Variant] = []
        with on_its_own():
            ready = self._narrowed(model)
            self._add_variant(ready)
        self.inputs, self.outputs = ready.inputs, ready.outputs
        self.output_names = list(model.output_names)
        # Only a model that can be read again for other sizes needs its original weights.
        if model.reread is None:
            self._model, self._narrowing = ready, None

    def new_state(self) -> State:
        """A copy of what the model writes to."""
        with on_its_own():
            return {name: self._weights[name].clone() for name in self._variants[0].plan.written}

    def run(self, inputs: Sequence[torch.Tensor], state: State) -> list[torch.Tensor]:
        """A result may share memory with an input, a weight or the state."""
        with on_its_own(), _using_threads(self._threads), tracing_after(self._delay(inputs)):
            plan = self._plan_for([each.shape for each in inputs])
            fed = {value.name: each for value, each in zip(self.inputs, inputs, strict=True)}
            given = [fed[x.name] if name is None else state[name] for x, name, _ in plan.inputs]
            results = plan.run(state.setdefault, given)
            self.why_not_replayed = plan.replayer.why_not
            return results

    def _delay(self, inputs: Sequence[torch.Tensor]) -> int:
        """The very first request waits for no kernel to be compiled."""
        share = sum(each.numel() for each in inputs) // torch.get_num_threads()
        has_run, self._has_run = self._has_run, True
        return 0 if has_run and share >= _ELEMENTS_WORTH_PLANNING else _UNPLANNED_RUNS

    def _plan_for(self, shapes: Sequence[Sequence[int]]) -> Plan:
        with self._lock:
            for variant in self._variants:
                if variant.is_inspected == is_inspecting() and _admit(variant.inputs, shapes):
                    return variant.plan
            model = self._model.accepting(shapes)
            _check_shapes(model.inputs, shapes)
            plan = self._add_variant(self._narrowed(model))
            self._model = model
            return plan

    def _narrowed(self, model: Model) -> Model:
        return model if self._narrowing is None else self._narrowing.applied_to(model).model

    def _add_variant(self, model: Model) -> Plan:
        for value, contents in model.state.items():
            if value.name not in self._weights:
                self._weights[value.name] = unwrap(contents).detach().to(self.device)
        plan = Plan(*_frozen(model.program, self._weights), self.device)
        self._variants.append(_Variant(model.inputs, is_inspecting(), plan))
        return plan


def _admit(inputs: Sequence[Value], shapes: Sequence[Sequence[int]]) -> bool:
    return all(x.ir_type.admits(shape) for x, shape in zip(inputs, shapes, strict=True))


def _check_shapes(inputs: Sequence[Value], shapes: Sequence[Sequence[int]]) -> None:
    for value, shape in zip(inputs, shapes, strict=True):
        if not value.ir_type.admits(shape):
            raise ValueError(
                f"the input {value.name!r} has shape {list(shape)}, but the model takes "
                f"{list(value.shape)}"
            )


class _Freezer(Copier):
    """Copies a program, with a constant in place of each weight in `contents`."""

    def __init__(self, contents: Mapping[Value, torch.Tensor]) -> None:
        super().__init__()
        self._contents = contents

    def copy_op(self, op: Operation, target: Block) -> Operation:
        if not op.returned or (weight := op.returned[0]) not in self._contents:
            return super().copy_op(op, target)
        outcome = Outcome((weight.ir_type,), (True,))
        constant = Operation(
            builtin.CONSTANT, [Literal(self._contents[weight])], outcome, op.origin
        )
        self.copies[weight] = target.insert(constant).returned[0]
        return constant


def _frozen(program: Program, weights: State) -> tuple[Program, list[Value]]:
    """A copy in which all that is never written is constant, and its results."""
    block, frozen = program.global_block(), Program()
    writers = (op for op in block.ops if not uses_running_statistics(op))
    written = {each.memory.state_name for op in writers for each in op.versions}
    freezer = _Freezer({x: weights[x.name] for x in program.states() if x.name not in written})
    freezer.copy_block(block, frozen.global_block())
    block = frozen.global_block()
    if not is_inspecting():
        rewrite(lambda: rules.constant_op, block)
        fold_into_convolutions(block)
    fetch = block.ops[-1]
    results = list(fetch.inputs)
    block.remove_op(fetch)
    return frozen, results


@contextmanager
def on_its_own() -> Iterator[None]:
    """Sets aside the caller's static mode, `auto_cast` and grad mode."""
    with running_in(EAGER), casting(None), torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def _using_threads(count: int | None) -> Iterator[None]:
    """OpenMP keeps the count for each thread, so other threads' runs keep theirs."""
    usual = torch.get_num_threads()
    if count in (None, usual) or is_forked_child():
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
