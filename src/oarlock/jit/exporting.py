"""Records a layer or a function as a model that can be saved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock.core.dispatch import active_policy, casting
from oarlock.core.precision import CALLERS_PRECISION, Policy
from oarlock.core.spread import is_cut
from oarlock.core.tensor import Tensor
from oarlock.exchange import Model
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Outcome
from oarlock.ir.slicing import ops_behind
from oarlock.jit.arguments import made_up_arguments
from oarlock.jit.attributes import check_changes, writing_buffers
from oarlock.jit.capture import Capture
from oarlock.jit.errors import NotCapturable
from oarlock.jit.recording import Recording
from oarlock.jit.saved_inputs import Inputs, unused_name
from oarlock.jit.saved_results import RESULTS, described, plain_description
from oarlock.jit.static_function import OUTPUT_POSITIONS, StaticFunction
from oarlock.nn import Layer


@dataclass
class Export:
    """One function to save. `layer` is given if the function is its `forward`."""

    static: StaticFunction
    layer: Layer | None = None
    output_spec: Sequence[Any] | None = None
    keeps_unused: bool = False
    # Each tensor's name in the files. A layer's methods share it, since they share their weights.
    names: dict[Tensor, str] = field(default_factory=dict)

    def model(self, inputs: Inputs) -> Model:
        recording = self._recorded(inputs)
        capture, block = recording.capture, recording.capture.block
        results, description = described(recording.result)
        if self.output_spec is not None:
            results = [results[self._position(each, len(results))] for each in self.output_spec]
            description = plain_description(len(results))
        if not results:
            raise NotCapturable("a saved program must return a tensor")
        with capture.using(), casting(None):
            capture.append(builtin.FETCH, [[*map(capture.current, results)]], Outcome())
        capture.program.keeps_draws = False
        arguments = dict(zip(recording.arguments.names(), capture.feed_arguments(), strict=True))
        feeds = [arguments[name] for name in inputs.kept]
        _prune(block, [op for op in arguments.values() if op not in feeds], self.keeps_unused)
        state = self._state(capture, feeds)
        return Model(capture.program, state, notes={RESULTS: description})

    def _recorded(self, inputs: Inputs) -> Recording:
        arguments, layer = made_up_arguments(inputs.arguments), self.layer
        recording = self.static._recording(arguments, bool(arguments.shapes))
        if layer is not None:  # Through the layer, so that its hooks are recorded too.
            recording.function = layer
        owner = getattr(recording.function, "__self__", None) if layer is None else layer
        layers = owner.sublayers(include_self=True) if isinstance(owner, Layer) else []
        recording.call, recording.allows_changes = writing_buffers(recording.call, layers), True
        precision: Policy | None = active_policy.get() or CALLERS_PRECISION
        if layers and layers[0]._precision_plan is not None:  # A method is no call of the layer.
            precision = layers[0]._precision_plan.policy_for(layers[0], precision)
        with _evaluating(layers), torch.enable_grad(), casting(precision):
            recording.record()
            if recording.additions:  # The file stands for the calls after the first.
                recording.make_additions()
                recording.record()
            check_changes(recording)
        capture = recording.capture
        has_gradients = any(builtin.is_gradient(op.definition) for op in capture.block.walk())
        if has_gradients or capture.leaf_gradients.statuses or capture.stepped_schedulers:
            raise NotCapturable("a saved program cannot take gradients or train")
        if recording.groups:
            raise NotCapturable("a saved program cannot write to tensors that share memory")
        return recording

    def _position(self, output: Any, count: int) -> int:
        if isinstance(output, Value):
            output = OUTPUT_POSITIONS.get(output)
        if type(output) is not int or not -count <= output < count:
            raise ValueError(
                f"output_spec must hold positions among the {count} tensors that are returned, or "
                "values from the `outputs` of the function that to_static gave"
            )
        return output

    def _state(self, capture: Capture, feeds: list[Operation]) -> dict[Value, Tensor]:
        """Names the state. It is declared in the order of use, after the feeds."""
        state: dict[Operation, Any] = {
            op: capture.sources[at]
            for at, op in capture.inputs.items()
            if op.parent and op not in feeds
        }
        if cut := [x.name for x in state.values() if isinstance(x, Tensor) and is_cut(x)]:
            raise NotImplementedError(
                f"{cut[0]} is cut among tensor-parallel ranks, so the file would hold only a part: "
                "save with distributed.save_state_dict, load that in one process, and export there"
            )
        for op in reversed([*feeds, *state]):
            capture.block.unlink(op)
            capture.block.link(op, capture.block.first_op)
        taken = {*self.names.values(), *(op.returned[0].name for op in feeds)}
        for op, tensor in state.items():
            if tensor not in self.names:
                self.names[tensor] = unused_name(op.returned[0].name, taken)
                taken.add(self.names[tensor])
        capture.program.rename_state({op.returned[0]: self.names[x] for op, x in state.items()})
        return {op.returned[0]: tensor for op, tensor in state.items()}


def _prune(block: Block, dropped: list[Operation], keeps_unused: bool) -> None:
    """Removes the `dropped` inputs with all that reads them, and what leads to no result."""
    *ops, fetch = block.ops
    writes = [op for op in ops if any(each.memory.state_name for each in op.versions)]
    essential = set(ops_behind([x for op in (*writes, fetch) for x in op.inputs]))
    if needed := [op.returned[0].name for op in dropped if op in essential]:
        raise ValueError(
            f"the results depend on the inputs {needed}, which are left out: add them to "
            "input_spec, or choose other results with output_spec"
        )
    gone = set(dropped)
    for op in ops:
        if any(each.get_defining_op() in gone for each in op.inputs):
            gone.add(op)
    for op in reversed(ops):
        is_used = op.has_side_effects or any(each.uses for each in op.results())
        if op in gone or not (is_used or keeps_unused or op.definition is builtin.DATA):
            block.remove_op(op)


@contextmanager
def _evaluating(layers: list[Layer]) -> Iterator[None]:
    """The first of `layers` holds the others."""
    modes = [each.training for each in layers]
    try:
        if layers:
            layers[0].eval()
        yield
    finally:
        for each, mode in zip(layers, modes, strict=True):
            each.training = mode
