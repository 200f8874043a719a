"""Records parts of a function as a branch or a loop, and joins the variables that they set."""

from __future__ import annotations

import functools
import operator
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import CellType
from typing import Any, TypeVar

import torch

from oarlock.compiler.control_flow import record_if, record_while
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import active_mode, active_policy
from oarlock.core.errors import user_line
from oarlock.core.tensor import Tensor
from oarlock.ir.operation import instances
from oarlock.ir.value import Memory
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting import aliases
from oarlock.jit.rewriting.growing import (
    Element,
    ListCell,
    Stretch,
    could_grow,
    element_of,
    is_growing,
    pack_in_place,
)
from oarlock.jit.rewriting.jumps import ONWARD, Jump, Way
from oarlock.jit.rewriting.merging import Merger, Mismatch, Slot, contents, filled
from oarlock.jit.rewriting.snapshots import UNSET, Snapshot, contents_of
from oarlock.jit.rewriting.source import is_library
from oarlock.jit.rewriting.symbolic import ABSENT, Number, Operand, Unusable, truth

Part = Callable[[], Jump | None]
# The variables by name, and the two fields of a jump under these keys.
State = dict[str, Any]
_Result = TypeVar("_Result")
_WHICH, _VALUE = ".which", ".value"

# Watches the containers that may be one object eagerly, but are two here. None of them may change.
lookalikes: ContextVar[Snapshot] = ContextVar("lookalikes")


class Variables:
    """Those of one call of a rewritten function."""

    def __init__(self, cells: dict[str, Any], outliving: Sequence[str] = ()) -> None:
        self.cells, self._outliving = cells, outliving

    def including(self, cell: Any, outlives: bool = False) -> Variables:
        """These and one that has no name."""
        name = f".{len(self.cells)}"
        return Variables(self.cells | {name: cell}, [*self._outliving, *[name] * outlives])

    @property
    def lists(self) -> list[list[Any]]:
        """Those whose contents are among the variables."""
        return [cell.items for cell in self.cells.values() if isinstance(cell, ListCell)]

    def state(self, jump: Jump) -> State:
        for cell in self.cells.values():
            # Two lists can be joined only if they are equally long.
            if (
                type(cell) is CellType
                and could_grow(held := contents_of(cell))
                and is_growing(held)
            ):
                pack_in_place(held)
        has_returned = jump.ways == {Way.RETURN}
        return {
            name: ABSENT if has_returned and name not in self._outliving else contents_of(cell)
            for name, cell in self.cells.items()
        } | {_WHICH: jump.which, _VALUE: jump.value}

    def restore(self, state: State) -> None:
        for name, cell in self.cells.items():
            if state[name] is UNSET or state[name] is ABSENT:
                del cell.cell_contents
            else:
                cell.cell_contents = state[name]

    def snapshot(self, *parts: Any) -> Snapshot:
        own = [(f"what `{name}` refers to", cell) for name, cell in self.cells.items()]
        others = ("a global, or a variable of an enclosing function", parts)
        return Snapshot([*own, others], exempt=[*self.cells.values(), *self.lists])


class _Again(BaseException):
    """There is more to carry than was known, so the branch or loop must be recorded again."""


class _Grew(_Again):
    def __init__(self, items: list[Any], element: Element) -> None:
        self.items, self.element = items, element


class _Construct:
    """What recording a branch and recording a loop have in common."""

    def __init__(self, variables: Variables) -> None:
        recorder = active_mode()
        if not isinstance(recorder, Recorder):
            raise NotCapturable("this condition comes from a recording that is not the active one")
        self.recorder, self.outside, self.variables = recorder, recorder.block, variables
        self.location = user_line()
        self.before = variables.state(ONWARD)
        self.merger = Merger(self.outside)

    def with_growing_lists(self, attempt: Callable[[], _Result]) -> _Result:
        """Which lists grow, and how their tensors' sizes vary, shows only by recording."""
        while True:
            self._shapes = self._element_shapes()
            try:
                return attempt()
            except _Again as again:
                self.variables.restore(self.before)
                if isinstance(again, _Grew):
                    pack_in_place(again.items, again.element)
                    self.variables = self.variables.including(ListCell(again.items), outlives=True)
                    self.before = self.variables.state(ONWARD)

    def _element_shapes(self) -> list[tuple[int, ...]]:
        held = [each for value in self.before.values() for each in instances(value, Stretch)]
        return [each.element.shape for each in held]

    def state_after(self, jump: Jump) -> State:
        state = self.variables.state(jump)
        if self._element_shapes() != self._shapes:
            raise _Again
        return state

    def run(self, part: Part, snapshot: Snapshot) -> Jump:
        settings = torch.is_grad_enabled(), active_policy.get()
        lists = [(each, list(each)) for each in snapshot.things() if could_grow(each)]
        try:
            jump = part() or ONWARD
            for items, earlier in lists:
                is_same = len(items) == len(earlier) and all(map(operator.is_, items, earlier))
                if items and not is_same and could_grow(items):
                    raise _Grew(items, element_of(items))
        finally:
            change = snapshot.undo_changes()
        if settings != (torch.is_grad_enabled(), active_policy.get()):
            change = "the gradient or precision mode"
        if change is not None:
            raise NotCapturable(
                f"code that runs or not as a tensor decides changes {change}, and a program cannot "
                "repeat that: assign to a local variable, or write to a tensor in place",
                self.location,
            )
        return jump

    @contextmanager
    def refusing_errors(self) -> Iterator[None]:
        """The path that fails may be one that never runs, so its error is not the user's to see."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.variables.restore(self.before)
            if isinstance(error, NotCapturable):
                raise
            lines = [
                f"{frame.f_code.co_filename}:{line}"
                for frame, line in traceback.walk_tb(error.__traceback__)
                if not is_library(frame.f_code.co_filename)
            ]
            raise NotCapturable(
                f"code that runs or not as a tensor decides raised {type(error).__name__}: {error}",
                lines[-1] if lines else self.location,
            ) from error

    def forms(self, first: State, second: State) -> State:
        self.merger, forms = Merger(self.outside), {}
        for name in first:
            try:
                forms[name] = self.merger.form(first[name], second[name])
            except Mismatch as mismatch:
                lists = [self.before[name], first[name], second[name]]
                if could_grow(lists[0]) and not is_growing(lists[0]) and could_grow(lists[2]):
                    # As in `found = found + [x]`.
                    raise _Grew(lists[0], element_of(lists[2] or lists[1])) from None
                if name == _VALUE:
                    raise NotCapturable(f"the result is {mismatch}", self.location) from None
                forms[name] = Unusable(
                    f"after the tensor condition at {self.location}, `{name}` is {mismatch}"
                )
        return forms

    def enter(self, forms: State, tensors: dict[Slot, Tensor]) -> tuple[State, dict[Any, Any]]:
        made: dict[Any, Any] = {}
        state = {name: filled(form, tensors, made, choose) for name, form in forms.items()}
        self.variables.restore(state)
        return state, made

    def finish(
        self, forms: State, tensors: dict[Slot, Tensor], ways: frozenset[Way], older: Snapshot
    ) -> Jump:
        """`older` holds the objects from before the branch or loop."""
        state, made = self.enter(forms, tensors)
        watched = lookalikes.get(Snapshot([]))
        uses = Counter(id(each) for given in self.merger.containers.values() for each in given)
        for form, given in self.merger.containers.items():
            if form in made and any(
                each in older or each in watched or uses[id(each)] > 1 for each in given
            ):
                for each in (*given, made[form]):
                    watched.add(self.location, each)
        return Jump(ways, state[_WHICH], state[_VALUE])

    def origins(self, value: Any) -> set[Memory]:
        if not isinstance(value, Tensor):
            return set()
        return aliases.origins(self.recorder.adopt(value).memory)


def _contents(forms: State, state: State) -> dict[Slot, Any]:
    found: dict[Slot, Any] = {}
    for name, form in forms.items():
        contents(form, state[name], found)
    return found


class Branch(_Construct):
    """Records both parts from the same variables, and joins what they leave in them."""

    def record(self, condition: Number, first: Part, second: Part) -> Jump:
        return self.with_growing_lists(lambda: self._record(condition, first, second))

    def _record(self, condition: Number, first: Part, second: Part) -> Jump:
        snapshot = self.variables.snapshot(first, second)
        states: list[State] = []
        ways: set[Way] = set()
        sources: dict[Slot, set[Memory]] = {}
        forms = functools.cache(lambda: self.forms(*states))

        def traced(part: Part) -> Iterator[Tensor]:
            self.variables.restore(self.before)
            jump = self.run(part, snapshot)
            ways.update(jump.ways)
            states.append(self.state_after(jump))
            return yielded(states[-1])

        def yielded(state: State) -> Iterator[Tensor]:
            found = _contents(forms(), state)
            aliases.check_writes(self.recorder, found)
            for slot, value in found.items():
                sources.setdefault(slot, set()).update(self.origins(value))
                yield slot.tensor_for(value)

        with self.refusing_errors():
            branches = [functools.partial(traced, each) for each in (first, second)]
            results = record_if(self.recorder, condition._tensor, branches, copies=False)
        tensors: dict[Slot, Any] = dict(zip(sources, results, strict=True))
        for slot, result in tensors.items():
            if slot.kind is Tensor:
                aliases.join(self.recorder, result, sources[slot])
        return self.finish(forms(), tensors, frozenset(ways), snapshot)


def choose(
    condition: Any, first: Operand, second: Operand, variables: Variables | None = None
) -> Any:
    """`first() if condition else second()`, which may assign to `variables`."""
    if not isinstance(condition, Number):
        return first() if condition else second()
    parts = (functools.partial(_giving, each) for each in (first, second))
    return Branch(variables or Variables({})).record(condition, *parts).value


def _giving(operand: Operand) -> Jump:
    return Jump.certain(Way.ONWARD, operand())


class _Widened(BaseException):
    """More of the loop's variables change than was known."""


class Loop(_Construct):
    """Repeats `step` while the jump goes onward. At first it assumes that no variable changes."""

    def record(self, jump: Jump, step: Part) -> Jump:
        return self.with_growing_lists(lambda: self._record(jump, step))

    def _record(self, jump: Jump, step: Part) -> Jump:
        older = self.variables.snapshot(step)
        self.step, self.ways = step, jump.ways
        self.carried = initial = self.variables.state(jump)
        with self.refusing_errors():
            while True:
                self.given = _contents(self.carried, initial)
                tensors = [slot.tensor_for(value) for slot, value in self.given.items()]
                try:
                    results = record_while(
                        self.recorder, self._goes_on, self._round, tensors, copies=False
                    )
                    break
                except _Widened:
                    continue
        ways = jump.ways | self.ways
        if ways == {Way.ONWARD}:
            raise NotCapturable("this loop never ends", self.location)
        carried = dict(zip(self.given, results, strict=True))
        for (slot, result), start in zip(carried.items(), tensors, strict=True):
            if slot.kind is Tensor and result is not self.recorder.adopt(start):
                aliases.join(self.recorder, result, self.sources[slot])
        return self.finish(self.carried, carried, ways, older).without(Way.ONWARD)

    def _goes_on(self, *tensors: Tensor) -> Tensor:
        arguments = dict(zip(self.given, tensors, strict=True))
        which = filled(self.carried[_WHICH], arguments, {}, choose)
        return truth(which == int(Way.ONWARD))._tensor

    def _round(self, *tensors: Tensor) -> list[Tensor]:
        arguments = dict(zip(self.given, tensors, strict=True))
        self.enter(self.carried, arguments)
        jump = self.run(self.step, self.variables.snapshot(self.step))
        state = self.state_after(jump)
        known, self.carried = self.carried, self.forms(self.carried, state)
        if any(known[name] is not self.carried[name] for name in known):
            raise _Widened
        found = _contents(self.carried, state)
        aliases.check_writes(self.recorder, found, repeats=True)
        self.ways, self.sources = jump.ways, self._sources(arguments, found)
        return [slot.tensor_for(found[slot]) for slot in self.given]

    def _sources(
        self, arguments: dict[Slot, Tensor], found: dict[Slot, Any]
    ) -> dict[Slot, set[Memory]]:
        """What each variable might be after some number of rounds."""
        sources = {
            slot: self.origins(self.given[slot]) | self.origins(found[slot]) for slot in arguments
        }
        own = {slot: self.origins(argument) for slot, argument in arguments.items()}
        block = self.recorder.block
        for memory, version in block.latest_versions.items():
            # What a round makes and then changes is new in the next.
            is_older = memory.first.block is not block or not memory.first.is_computed
            if is_older and any(
                not aliases.origins(memory).isdisjoint(sources[slot] | own[slot])
                for slot in arguments
            ):
                raise aliases.refusal(getattr(version.get_defining_op(), "location", None))
        for earlier in arguments:  # Warshall's closure.
            for each in sources.values():
                if not each.isdisjoint(own[earlier]):
                    each |= sources[earlier]
        return sources
