"""Follows a call of the user's code that is not rewritten, and so reports nothing.

Before each line first runs, its dotted names are looked up. Any other attribute that the code
spells is read from all that those lead to, and a computed name is taken to read every attribute.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

from oarlock.core.errors import user_line
from oarlock.jit.bytecode import Spelling, lines_of
from oarlock.jit.purity import (
    EXAMINERS,
    REFLECTIVE_NAMES,
    SETTERS,
    check_unrewritten,
    is_reflective,
    is_users,
)
from oarlock.jit.rewriting.growing import is_growing, packed
from oarlock.jit.rewriting.snapshots import table_of
from oarlock.jit.rewriting.symbolic import Number
from oarlock.jit.searching import search
from oarlock.optimizer.lr import LRScheduler

if TYPE_CHECKING:
    from oarlock.jit.observer import Observer

SCHEDULE = ("last_lr", "last_epoch")
_OPENERS = frozenset(("__dict__", *REFLECTIVE_NAMES))
_CLASS = frozenset(("type", "__class__"))
_COUNTERS = frozenset(("len", "bool", "enumerate", "zip", "reversed"))


class Follower:
    """The trace function of one frame. `caller` is that of the frame which gets its result."""

    def __init__(self, observer: Observer, frame: FrameType, caller: Follower | None) -> None:
        self.observer, self._reach = observer, observer.reach
        self._lines = dict(lines_of(frame.f_code))
        # What the code has held, by id, and the attributes that it may ask of any of that.
        self._held: dict[int, Any] = {}
        self._names: set[str] = {name for line in self._lines.values() for name in line.attributes}
        self._names |= caller._names if caller else set()
        self._is_reflective: bool = caller is not None and caller._is_reflective
        self._checked: dict[int, Any] = {}

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Follower:
        if event == "line" and (line := self._lines.pop(frame.f_lineno, None)):
            self._follow(line, frame)
            # Python now copies these back to the frame, and another thread may have set a cell.
            _ = frame.f_locals
        return self

    def _follow(self, line: Spelling, frame: FrameType) -> None:
        observer, variables = self.observer, frame.f_locals
        scope = observer.reads_globals(frame.f_globals, line, user_line())
        ends = [*scope.values()] if "globals" in line.globals else []
        if "super" in line.globals and frame.f_code.co_argcount:
            ends.append(variables.get(frame.f_code.co_varnames[0]))

        def ends_of(root: str, *names: str) -> list[Any]:
            source = variables if root in line.variables and root in variables else scope
            return self._ends(source[root], names) if root in source else []

        ends += [value for each in line.dotted for value in ends_of(*each)]
        _check_stand_ins(line, ends, [value for each in line.measured for value in ends_of(*each)])
        ends += map(type, ends[:]) if line.set_attributes and line.words & _CLASS else ()
        self._held |= {id(each): each for each in ends}
        found = search(self._reach, self._held.values(), self._names)
        self._is_reflective |= bool(line.words & _OPENERS) or any(map(is_reflective, found))
        if self._is_reflective:
            found += observer.opens(self._held.values())
        elif line.examines or line.words & EXAMINERS:
            observer.examines(found)
        for each in found:
            if id(each) not in self._checked:
                self._check(each, line)
            for name in line.set_attributes:
                observer.sets(each, name)
        for target in [*line.targets, *([[]] if line.words & SETTERS else [])]:
            changed = ends_of(*target) if target else []
            # A function changes one of its arguments, or gives what is changed.
            self._note_writes(line, ends if all(map(callable, changed)) else changed)
        for name, cell in self._reach.cells if line.set_variables else ():
            if name in line.set_variables:
                observer.writes.note(cell)

    def _ends(self, value: Any, names: Sequence[str]) -> list[Any]:
        """What the code gets from `value.a.b`, as far as that can be told without running it."""
        if not names:
            return [value]
        found = self.observer.reads(value, names[0])
        if names[0] in _OPENERS and not isinstance(value, ModuleType):
            return [value]
        own = table_of(value) or {}
        members = [each for each in found if each is not own.get(names[0])]
        if any(type(each) is MemberDescriptorType for each in members):
            found, members = found[:-1], []
        if found and not any(hasattr(type(each), "__get__") for each in members):
            return self._ends(found[0], names[1:])
        # A method, a property or `__getattr__` runs, and is followed in turn if it is the user's.
        self._names.update(names[1:])
        is_followed = found and is_users(getattr(found[0], "fget", found[0]))
        return found if is_followed else [value, *found]

    def _check(self, thing: Any, line: Spelling) -> None:
        if isinstance(thing, type) and line.globals & {"isinstance", "issubclass"}:
            self._held.pop(id(thing), None)
            return
        self._checked[id(thing)] = thing
        check_unrewritten(thing)
        self.observer.refuse_streams(thing, spares_files=True)
        for name in SCHEDULE if isinstance(thing, LRScheduler) else ():  # Its methods read these.
            self.observer.reads(thing, name)

    def _note_writes(self, line: Spelling, things: list[Any]) -> None:
        is_any_attribute = bool(line.words & {"__dict__", "vars", *SETTERS})
        for each in search(self._reach, things, line.attributes):
            if isinstance(each, FunctionType | ModuleType):
                continue
            if is_any_attribute:
                self.observer.writes.note(table_of(each))
            if is_any_attribute or isinstance(each, Collection):
                self.observer.writes.note(each)


def _check_stand_ins(line: Spelling, used: list[Any], measured: list[Any]) -> None:
    """Refuses what Python would answer wrongly, without asking the stand-in."""
    counts = line.examines or line.globals & _COUNTERS
    for items in filter(is_growing, used if counts else measured):
        packed(items)._refuse()
    kinds = [each for each in used if isinstance(each, type)]
    numbers = [each for each in used if isinstance(each, Number)]
    for number in numbers if line.globals & {"isinstance", "type"} else ():
        if any(isinstance(number, kind) != issubclass(number._kind, kind) for kind in kinds):
            number._refuse()
