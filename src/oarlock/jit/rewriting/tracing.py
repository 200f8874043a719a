"""Records parts of a function as a branch or a loop, and joins the variables that they set."""

from __future__ import annotations

import functools
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import CellType
from typing import Any

import torch

from oarlock.compiler.control_flow import record_if, record_while
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import active_mode, active_policy
from oarlock.core.errors import user_line
from oarlock.core.tensor import Tensor
from oarlock.ir.value import Memory
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting import aliases
from oarlock.jit.rewriting.jumps import ONWARD, Jump, Way
from oarlock.jit.rewriting.merging import Merger, Mismatch, Slot, contents, filled
from oarlock.jit.rewriting.snapshots import UNSET, Snapshot, contents_of
from oarlock.jit.rewriting.source import is_library
from oarlock.jit.rewriting.symbolic import ABSENT, Number, Operand, Unusable, truth

Part = Callable[[], Jump | None]
# The variables by name, and the two fields of a jump under these keys.
State = dict[str, Any]
_WHICH, _VALUE = ".which", ".value"

# Watches the containers that may be one object eagerly, but are two here. None of them may change.
lookalikes: ContextVar[Snapshot] = ContextVar("lookalikes")


class Variables:
    """Those of one call of a rewritten function."""

    def __init__(self, cells: dict[str, CellType], outliving: Sequence[str] = ()) -> None:
        self.cells, self._outliving = cells, outliving

    def including(self, cell: CellType) -> Variables:
        """These and one that has no name."""
        return Variables(self.cells | {f".{len(self.cells)}": cell}, self._outliving)

    def state(self, jump: Jump) -> State:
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
        return Snapshot([*own, others], exempt=self.cells.values())


class _Trace:
    """What recording a branch and recording a loop have in common."""

    def __init__(self, variables: Variables) -> None:
        recorder = active_mode()
        if not isinstance(recorder, Recorder):
            raise NotCapturable("this condition comes from a recording that is not the active one")
        self.recorder, self.outside, self.variables = recorder, recorder.block, variables
        self.location = user_line()
        self.before = variables.state(ONWARD)
        self.merger = Merger(self.outside)

    def run(self, part: Part, snapshot: Snapshot) -> Jump:
        settings = torch.is_grad_enabled(), active_policy.get()
        try:
            jump = part() or ONWARD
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
        return aliases.origins(self.recorder.adopt(value)._memory)


def _contents(forms: State, state: State) -> dict[Slot, Any]:
    found: dict[Slot, Any] = {}
    for name, form in forms.items():
        contents(form, state[name], found)
    return found


class Branch(_Trace):
    """Records both parts from the same variables, and joins what they leave in them."""

    def record(self, condition: Number, first: Part, second: Part) -> Jump:
        snapshot = self.variables.snapshot(first, second)
        states: list[State] = []
        ways: set[Way] = set()
        sources: dict[Slot, set[Memory]] = {}
        forms = functools.cache(lambda: self.forms(*states))

        def traced(part: Part) -> Iterator[Tensor]:
            self.variables.restore(self.before)
            jump = self.run(part, snapshot)
            ways.update(jump.ways)
            states.append(self.variables.state(jump))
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
    """The loop has more to carry than was known, and must be recorded again."""


class Loop(_Trace):
    """Repeats `step` while the jump goes onward. At first it assumes that no variable changes."""

    def record(self, jump: Jump, step: Part) -> Jump:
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
        state = self.variables.state(jump)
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
        for memory, version in block._versions.items():
            # What a round makes and then changes is new in the next.
            is_older = memory.first.block is not block or not memory.first._is_computed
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
