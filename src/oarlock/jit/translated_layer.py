"""The layer that `jit.load` gives."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oarlock import ops
from oarlock.autograd import PyLayer
from oarlock.autograd.contexts import MissingBackward
from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor
from oarlock.ir import Program, Value
from oarlock.ir.types import UNKNOWN
from oarlock.jit.arguments import checked_input
from oarlock.jit.nests import flattened
from oarlock.jit.replaying import run_block
from oarlock.jit.rewriting.accesses import untraced
from oarlock.jit.saved_results import RESULTS, Nesting, plain_description
from oarlock.nn import Layer
from oarlock.ops.conversion import host_tensor
from oarlock.static.input_spec import InputSpec

if TYPE_CHECKING:
    from oarlock.exchange import Model

FORWARD = "forward"


class _WithoutBackward(PyLayer):
    """A model that was saved with a `PyLayer`. Any gradient through it could be the wrong one."""

    @staticmethod
    def forward(ctx: Any, run: Any, tensors: list[Tensor]) -> Any:
        ctx.mark_not_inplace(*tensors)
        return run()

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> Any:
        raise MissingBackward(
            "this model was saved with a PyLayer, whose backward is not in the file: train it "
            "from its source, or call it under no_grad"
        )


class SavedMethod:
    """One file's program. Its weights belong to the layer, whose copies can therefore share it."""

    def __init__(self, model: Model, path: str) -> None:
        self.model = self._widest = model
        self.path, count = path, len(model.outputs)
        try:
            self._nesting = Nesting(model.notes.get(RESULTS, plain_description(count)), count)
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def take_state(self) -> Mapping[Value, Tensor]:
        state = self.model.state
        self.model = self._widest = self.model._replace(state={each: each for each in state})
        return state

    def run(self, state: Mapping[str, Tensor], inputs: Any, named: dict[str, Any]) -> Any:
        names = [each.name for each in self.model.inputs]
        inputs = [each for _, each in flattened(inputs)]
        given = dict(zip(names, inputs, strict=False)) | named
        if len(inputs) + len(named) != len(names) or given.keys() != set(names):
            raise TypeError(f"the saved model takes the tensors {names}")
        model = self._accepting([np.shape(given[name]) for name in names])
        tensors = {each: state[each.name] for each in model.state}
        tensors |= {feed: _checked(given[feed.name], feed) for feed in model.inputs}
        run = functools.partial(run_block, model.program.global_block(), tensors)
        if model.notes.get("py_layer"):
            return self._nesting(_WithoutBackward.apply(run, list(tensors.values())))
        return self._nesting(run())

    @untraced
    def _accepting(self, shapes: Sequence[Sequence[int]]) -> Model:
        self._widest = model = self._widest.accepting(shapes)
        return model


class TranslatedLayer(Layer):
    """What `jit.load` returns. It has each saved method, and the members `param_0`, `param_1`...
    and `buffer_0`..., in the order of their saved names.

    It was saved in eval mode, so `train()` does not bring dropout back.
    """

    def __init__(self, methods: dict[str, SavedMethod], sorts_members: bool = True) -> None:
        super().__init__()
        self._methods = methods
        # For each method: the member that holds each of its weights, by the weight's saved name.
        self._members: dict[str, dict[str, str]] = {name: {} for name in methods}
        found = [(x, *pair) for x, each in methods.items() for pair in each.take_state().items()]
        if sorts_members:
            found.sort(key=lambda each: each[1].name)
        shared: dict[str, str] = {}
        for method, value, contents in found:
            tensor, member = host_tensor(contents, value.dtype), shared.get(value.name)
            if member is None or not _are_same(getattr(self, member), tensor):
                shared[value.name] = member = self._add_member(value, tensor)
            self._members[method][value.name] = member
        for name in methods.keys() - {FORWARD}:
            if hasattr(self, name):
                raise ValueError(f"cannot load {methods[name].path}: a layer has its own {name}")
            vars(self)[name] = MethodType(_method(name), self)
        self.eval()

    def _add_member(self, value: Value, tensor: Tensor) -> str:
        if isinstance(value, Parameter):
            member, name = f"param_{len(self._parameters)}", f"{self.full_name()}.{value.name}"
            self.add_parameter(member, Parameter(tensor, name=name, trainable=not value.stops_flow))
        else:
            member = f"buffer_{len(self._buffers)}"
            self.register_buffer(member, tensor)
        return member

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes each saved input, by position or name. Results are nested as they were saved."""
        return self._run(FORWARD, inputs, named)

    def program(self, method_name: str = FORWARD) -> Program:
        """A saved method's program, which ends in a fetch of its results."""
        return self._saved(method_name).model.program

    def _input_spec(self, method_name: str = FORWARD) -> list[InputSpec]:
        inputs = self._saved(method_name).model.inputs
        return [InputSpec(each.shape, each.dtype, each.name) for each in inputs]

    def _output_spec(self, method_name: str = FORWARD) -> list[InputSpec]:
        outputs = enumerate(self._saved(method_name).model.outputs)
        return [InputSpec(each.shape, each.dtype, f"output_{at}") for at, each in outputs]

    def _saved(self, name: str) -> SavedMethod:
        if name not in self._methods:
            raise ValueError(f"the saved methods are {[*self._methods]}, not {name!r}")
        return self._methods[name]

    def _run(self, name: str, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
        saved = self._saved(name)
        state = {key: getattr(self, member) for key, member in self._members[name].items()}
        return saved.run(state, inputs, named)


def _method(name: str) -> Any:
    def method(self: TranslatedLayer, /, *inputs: Any, **named: Any) -> Any:
        return self._run(name, inputs, named)

    method.__name__ = method.__qualname__ = name
    return method


def _are_same(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return first.numpy().tobytes() == second.numpy().tobytes()


def _checked(given: Any, feed: Value) -> Tensor:
    """In a recording, a size that is not known yet is checked by each run."""
    tensor = checked_input(given, InputSpec(list(feed.shape), feed.dtype), feed.name)
    for axis, (size, wanted) in enumerate(zip(tensor.shape, feed.shape, strict=True)):
        if size == UNKNOWN != wanted:
            problem = f"the saved model takes {feed.name} with the shape {list(feed.shape)}"
            ops.require(ops.shape(tensor)[axis] == wanted, "ValueError", problem)
    return tensor
