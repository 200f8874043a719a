"""How the tensors and objects that a recording returned are made again after each run."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from types import FunctionType, GeneratorType
from typing import Any, NamedTuple

import torch

from oarlock.compiler.recorder import steps_to
from oarlock.core.access import become
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Value
from oarlock.ir.operation import filled, instances
from oarlock.jit.capture import Capture
from oarlock.jit.errors import NotCapturable
from oarlock.jit.nests import children_of, mapped_leaves
from oarlock.jit.plain import is_plain
from oarlock.jit.rewriting import Symbolic
from oarlock.jit.rewriting.growing import Stretch
from oarlock.jit.rewriting.snapshots import reachable
from oarlock.jit.rewriting.symbolic import Opaque


class Run(NamedTuple):
    """One call's tensors."""

    sources: Sequence[Any]
    inputs: Sequence[torch.Tensor]
    fetched: Sequence[torch.Tensor]


Maker = Callable[[Run], Any]


class Fetches:
    """The values that the program must hand back. Those in `flowing` pass gradients on."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.values: list[Value] = []
        self.flowing: list[int] = []

    def copy_of(self, value: Value, flows: bool = False) -> int:
        if flows and not value.stops_flow:
            self.flowing.append(len(self.values))
        self.values.append(value)
        return len(self.values) - 1

    def detached(self, thing: Any) -> Maker:
        """For what is only looked at: any plain value, tensor or number that depends on one."""
        if isinstance(thing, Value):
            at = self.copy_of(thing)
            return lambda run: wrap(run.fetched[at])
        if isinstance(thing, Symbolic):
            parts = [self.detached(self.capture.current(each)) for each in thing._tensors()]
            return lambda run: thing._resolved(iter([part(run) for part in parts]))
        return lambda run: thing

    def tensors(self, handles: Sequence[Value]) -> list[Maker]:
        """For tensors that the user keeps. They share memory with each other, and with the inputs,
        as they would eagerly: the program gives whole tensors, and views are taken again."""
        capture = self.capture
        values = [capture.current(each) for each in handles]
        wholes: dict[Any, Callable[[Run], torch.Tensor]] = {
            op.returned[0].memory: lambda run, at=at: run.inputs[at]  # type: ignore[misc]
            for at, op in capture.inputs.items()
        }
        memories = [each.memory for each in values]
        makers: list[Maker] = []
        for value in values:
            memory, steps = value.memory, steps_to(value)
            if memory not in wholes:
                is_alone = memories.count(memory) == 1
                whole = value if is_alone else capture.block.latest(memory)
                at, steps = self.copy_of(whole, flows=True), [] if is_alone else steps
                wholes[memory] = lambda run, at=at: run.fetched[at]  # type: ignore[misc]
            makers.append(self._viewing(wholes[memory], steps, value.stops_flow))
        return makers

    def _viewing(
        self, whole: Callable[[Run], torch.Tensor], steps: Sequence[Value], stops: bool
    ) -> Maker:
        views = [
            (
                step.maker.definition.kernel,
                step.maker.template,
                [self.copy_of(each) for each in step.maker.inputs[1:]],
                next(at for at, each in enumerate(step.maker.returned) if each is step),
                step.stops_flow,
            )
            for step in steps
        ]

        def make(run: Run) -> Tensor:
            data = whole(run)
            for kernel, template, operands, index, is_cut in views:
                taken = kernel(*filled(template, [data, *(run.fetched[at] for at in operands)]))
                data = list(instances(taken, torch.Tensor))[index]
                data = data.detach() if is_cut and data.requires_grad else data
            tensor = wrap(data)
            if not (stops or data.requires_grad):
                tensor.stop_gradient = False
            return tensor

        return make


class Result:
    """What the function returned. Calls share only the objects that `lasts` picks."""

    def __init__(self, fetches: Fetches, result: Any, lasts: Callable[[Any], bool]) -> None:
        self._result, capture = result, fetches.capture
        self._kept: dict[int, Any] = {}
        self._is_simple, self._is_nest = True, children_of(result) is not None
        self._makers: dict[int, Maker] = {}
        found: dict[int, Any] = {}
        for each in reachable(result):
            is_outside = lasts(each) and children_of(each) is not None
            if is_outside and not any(isinstance(x, Value) for x in reachable(each)):
                self._kept[id(each)] = each
        mapped_leaves(result, lambda leaf: self._look_into(leaf, lasts, found), self._kept)
        self.tensors = [each for each in found.values() if isinstance(each, Tensor)]
        made = []
        for key, each in found.items():
            if type(each) is Value and each.has_users_attributes:
                raise NotCapturable("it sets an attribute of a tensor that it returns")
            if isinstance(each, Symbolic):
                self._makers[key] = fetches.detached(each)
            elif (position := capture.position_of(each)) is None:
                made.append(each)
            else:
                self._makers[key] = lambda run, at=position: run.sources[at]  # type: ignore[misc]
        # An argument that was reshaped in place may share memory with a result.
        reshaped = [
            at
            for at, handle in capture.handles.items()
            if handle.maker is not capture.first_makers[at]
        ]
        makers = fetches.tensors([*made, *(capture.handles[at] for at in reshaped)])
        self._makers.update(zip(map(id, made), makers, strict=False))
        self._reshaped = [*zip(reshaped, makers[len(made) :], strict=True)]

    def _look_into(self, leaf: Any, lasts: Callable[[Any], bool], found: dict[int, Any]) -> None:
        is_made_here = not (is_plain(leaf) or isinstance(leaf, Tensor) or lasts(leaf))
        self._is_simple &= not is_made_here or isinstance(leaf, Symbolic)
        for each in reachable(leaf) if is_made_here and not isinstance(leaf, Opaque) else [leaf]:
            if isinstance(each, Symbolic) and not isinstance(each, Stretch):
                found[id(each)] = each
            elif isinstance(each, Opaque):
                each._refuse()
            elif isinstance(each, Tensor):
                found[id(each)] = each
            elif lasts(each):
                self._kept[id(each)] = each
            elif isinstance(each, GeneratorType) or (
                isinstance(each, FunctionType) and each.__closure__
            ):
                raise NotCapturable(f"it returns a {type(each).__name__} that it made")

    def make(self, run: Run) -> Any:
        made = {key: maker(run) for key, maker in self._makers.items()}
        for position, maker in self._reshaped:
            become(run.sources[position], maker(run))
        if not self._is_simple:
            return copy.deepcopy(self._result, self._kept | made)
        if not self._is_nest:
            return made.get(id(self._result), self._result)
        return mapped_leaves(self._result, lambda leaf: made.get(id(leaf), leaf), self._kept)
