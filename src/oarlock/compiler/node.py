"""Runs a forward program, and joins its backward program to eager autograd as one node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.compiler import driver
from oarlock.compiler.replay import Replayer
from oarlock.core import torch_private
from oarlock.core.joint_results import PARTIAL_GRADIENT
from oarlock.fusion.backend import Backend
from oarlock.ir import Operation, Program, Value, builtin
from oarlock.ir.slicing import ops_behind

_FREED = (
    "Trying to backward through the graph a second time: its saved values were freed. "
    "Pass retain_graph=True to the first backward()"
)
# A result that reaches no input still needs a node, to refuse a second backward.
_NO_INPUT = torch.empty(0, device="cpu", requires_grad=True)


class Compiled:
    """`inputs` are the program's, by position among a call's tensors. The results at `flowing` need
    gradients, and those of them at `freed` were already differentiated inside the program. With a
    `device`, calls there may be replayed as a graph."""

    def __init__(
        self,
        program: Program,
        inputs: dict[int, Value],
        results: Sequence[Value],
        flowing: Sequence[int],
        freed: Sequence[int],
        backend: Backend | None,
        guarded: Sequence[Value],
        device: torch.device | None = None,
        budget: driver.Budget | None = None,
    ) -> None:
        self.program, self.count, self.flowing = program, len(results), flowing
        self.seeded = [at for at in flowing if at not in freed]
        trainable = [at for at, each in inputs.items() if not each.stops_flow]
        positions = {value: at for at, value in inputs.items()}
        # Eagerly, backward from one result frees only the ops behind it.
        behind = {at: _graph_of(results[at]) for at in self.seeded}
        self.sharing = {a: {b for b in behind if a == b or behind[a] & behind[b]} for a in behind}
        # For each result, those that are computed from it.
        self.readers = [
            {at for at in behind if not behind[at].isdisjoint(each.all_used_ops())}
            for each in results
        ]
        handout = driver.Handout(self.seeded, [inputs[at] for at in trainable])
        self.code, self.backward = driver.compiled(
            program, results, backend, handout, guarded, budget
        )
        self.positions = [positions[each] for each in self.code.inputs]
        obstacle = None if self.backward is None else "it leaves backward() to its caller"
        self.replayer = Replayer(self.code, device, self.code.guarded, obstacle)
        self.trained: list[int] = []
        if self.backward is not None:
            code, seeds, reached = self.backward
            self.trained = [trainable[at] for at in reached]
            saved = code.program.global_block().kwargs().values()
            order = {value: at for at, value in enumerate((*seeds, *saved))}
            self.backward_positions = [order[each] for each in code.inputs]

    def __call__(self, data: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if not self.flowing:
            return self.run_forward(data)
        trained = [data[at] for at in self.trained] or [_NO_INPUT]
        with torch.enable_grad():
            return CapturedFunction.apply(self, data, *trained)

    def run_forward(self, data: Sequence[torch.Tensor]) -> list[Any]:
        inputs = map(data.__getitem__, self.positions)
        return self.replayer.run([each.detach() if each.requires_grad else each for each in inputs])


def _graph_of(result: Value) -> set[Operation]:
    ops = ops_behind([result], stop_at=lambda each: each.stops_flow)
    return {op for op in ops if op.definition not in builtin.NAMED}


class CapturedFunction(torch.autograd.Function):
    """The node. Only `trained`, the inputs that backward reaches, are its edges in autograd."""

    @staticmethod
    def forward(node: Any, compiled: Compiled, data: Sequence[torch.Tensor], *trained: Any) -> Any:
        fetched = compiled.run_forward(data)
        # Autograd forbids writing to a result that it knows to be a view.
        results, saved = [x.detach() for x in fetched[: compiled.count]], fetched[compiled.count :]
        node.compiled, node.input_count = compiled, len(trained)
        node.unfreed, node.kept = set(compiled.seeded), None
        node.readers, node.barred = compiled.readers, set()
        node.tapes = [None if isinstance(each, torch.Tensor) else each for each in saved]
        node.save_for_backward(*(each for each in saved if isinstance(each, torch.Tensor)))
        node.mark_non_differentiable(
            *(each for at, each in enumerate(results) if at not in compiled.flowing)
        )
        node.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(node: Any, *seeds: torch.Tensor | None) -> Any:
        compiled: Compiled = node.compiled
        given = [at for at in compiled.flowing if seeds[at] is not None]
        if not node.unfreed.issuperset(given):
            raise RuntimeError(_FREED)
        if not node.barred.isdisjoint(given):
            raise NotImplementedError(PARTIAL_GRADIENT)
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "create_graph=True cannot pass through a to_static function: take that gradient "
                "inside the function, or run it eagerly"
            )
        if not torch_private.keeps_graph():
            node.unfreed.difference_update(*(compiled.sharing[at] for at in given))
        if compiled.backward is None or not given:
            return (None,) * (2 + node.input_count)
        return None, None, *compiled.backward.code.run(_backward_inputs(node, seeds))


def _saved_tensors(node: Any) -> Sequence[torch.Tensor]:
    """Autograd drops them after one backward, although another result's may be still to come."""
    if node.kept is None:
        node.kept = [(each, torch_private.version(each)) for each in node.saved_tensors]
    if any(torch_private.version(each) != version for each, version in node.kept):
        raise RuntimeError("a tensor that backward needs has been modified by an inplace operation")
    return [each for each, _ in node.kept]


def _backward_inputs(node: Any, seeds: Sequence[torch.Tensor | None]) -> list[Any]:
    """The list is then all that holds the saved values, so each is freed after its last use."""
    compiled, tensors = node.compiled, iter(_saved_tensors(node))
    values = [seeds[at] for at in compiled.seeded]
    values += [next(tensors) if tape is None else tape for tape in node.tapes]
    if not node.unfreed:
        node.tapes = node.kept = None
        torch_private.clear_saved_tensors(node)
    return [values[at] for at in compiled.backward_positions]
