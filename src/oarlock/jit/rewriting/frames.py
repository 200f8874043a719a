"""What `if`, `while`, `for`, `and` and `or` do: Python's work, until a condition is a tensor."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sized
from types import CellType, FunctionType, GeneratorType
from typing import Any

from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting.growing import is_growing, list_item, packed, single
from oarlock.jit.rewriting.jumps import EXHAUSTED, ONWARD, Jump, Way
from oarlock.jit.rewriting.sizes import Range, as_index, length_of
from oarlock.jit.rewriting.snapshots import reachable
from oarlock.jit.rewriting.source import is_library
from oarlock.jit.rewriting.symbolic import Number, Operand, is_recorded, truth
from oarlock.jit.rewriting.tracing import Branch, Loop, Part, Variables, choose

Body = Callable[[Any], Jump | None]

# After a jump that a tensor decides, a longer range becomes a loop, and an iterator is refused.
_MOST_UNROLLED = 200


class Frame:
    """One call of a rewritten function."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables

    # Statements

    def if_(self, condition: Any, body: Part | None, orelse: Part | None) -> Jump:
        if isinstance(condition, Number):
            return Branch(self._variables).record(condition, body or _nothing, orelse or _nothing)
        part = body if condition else orelse
        return (part and part()) or ONWARD

    def sequence(self, *parts: Part) -> Jump:
        jump = ONWARD
        for part in parts:
            jump = (part() or ONWARD) if jump is ONWARD else self.where(jump, Way.ONWARD, part)
        return jump

    def where(self, jump: Jump, way: Way, part: Part | None) -> Jump:
        """Goes on with `part`, on the paths where `jump` took `way`."""
        if part is None:
            return jump.turned(way, Way.ONWARD)
        return self.if_(jump.took(way), part, functools.partial(jump.without, way))

    def while_(self, test: Operand, body: Part, orelse: Part | None) -> Jump:
        return self._after_loop(self._repeated(test, body), orelse)

    def for_(self, items: Any, body: Body, orelse: Part | None) -> Jump:
        if isinstance(items, Range):
            jump = self._counted(items, body)
        elif is_growing(items):
            whole = [packed(items)]
            jump = self._counted(Range(length_of(whole)), lambda at: body(list_item(whole, at)))
        elif is_recorded(items) and isinstance(length := length_of(items), Number):
            jump = self._counted(Range(length), lambda index: body(items[as_index(index)]))
        else:
            jump = self._unrolled(items, body)
        return self._after_loop(jump, orelse)

    # Loops

    def _repeated(self, test: Operand, body: Part) -> Jump:
        def checked() -> Jump:
            if type(holds := test()) is bool:
                return ONWARD if holds else EXHAUSTED
            # A bool's product needs no check for overflow.
            return Jump(ONWARD.ways | EXHAUSTED.ways, (holds ^ True) * int(Way.EXHAUSTED))

        def step() -> Jump:
            return self.where(_round(body), Way.ONWARD, checked)

        jump = checked()
        while jump.ways == ONWARD.ways:
            jump = step()
        return Loop(self._variables).record(jump, step) if Way.ONWARD in jump.ways else jump

    def _counted(self, items: Range, body: Body) -> Jump:
        counter = CellType(items._start)

        def next_item() -> Jump | None:
            item = counter.cell_contents
            counter.cell_contents = item + items._step
            return body(item)

        frame = Frame(self._variables.including(counter))
        return frame._repeated(lambda: items._reaches(counter.cell_contents), next_item)

    def _unrolled(self, items: Any, body: Body) -> Jump:
        iterator = iter(items)
        for item in iterator:
            if (jump := _round(body, item)).ways != ONWARD.ways:
                break
        else:
            return EXHAUSTED
        if Way.ONWARD not in jump.ways:
            return jump
        if type(items) is range and items[_MOST_UNROLLED:]:
            rest = Range(item + items.step, items.stop, items.step)
            return self.where(jump, Way.ONWARD, functools.partial(self._counted, rest, body))
        most = None if isinstance(items, Sized) else _MOST_UNROLLED
        for item in self._read_ahead(iterator, body, most):
            jump = self.where(jump, Way.ONWARD, functools.partial(_round, body, item))
        return jump.turned(Way.ONWARD, Way.EXHAUSTED)

    def _read_ahead(self, iterator: Iterator[Any], body: Body, most: int | None) -> list[Any]:
        """The remaining items, if nothing could tell that they were read on every path."""
        snapshot = self._variables.snapshot(body)
        if not any(map(_runs_user_code, reachable(iterator))):
            items = list(itertools.islice(iterator, most))
            if len(items) != most and snapshot.undo_changes() is None:
                return items
        raise NotCapturable(
            "a tensor decides when this loop stops, so how much of the iterator is used is not "
            "known: loop over a list or a range"
        )

    def _after_loop(self, jump: Jump, orelse: Part | None) -> Jump:
        # A `break` in the `else` is the enclosing loop's, so this loop's own goes first.
        return self.where(jump.turned(Way.BREAK, Way.ONWARD), Way.EXHAUSTED, orelse)

    # Expressions

    def choose(self, condition: Any, first: Operand, second: Operand) -> Any:
        return choose(condition, first, second, self._variables)

    def and_(self, value: Any, *rest: Operand) -> Any:
        if not rest:
            return value
        return self.choose(truth(value), lambda: self.and_(rest[0](), *rest[1:]), lambda: value)

    def or_(self, value: Any, *rest: Operand) -> Any:
        if not rest:
            return value
        return self.choose(truth(value), lambda: value, lambda: self.or_(rest[0](), *rest[1:]))


NO_FRAME = Frame(Variables({}))


def _nothing() -> None:
    pass


def _round(body: Callable[..., Jump | None], *item: Any) -> Jump:
    return (body(*map(single, item)) or ONWARD).turned(Way.CONTINUE, Way.ONWARD)


def _runs_user_code(thing: Any) -> bool:
    """Whether `thing` is an iterator whose items are computed by code that may not be pure."""
    kind = type(thing)
    if kind is GeneratorType:
        return not is_library(thing.gi_code.co_filename)
    return kind in (map, filter) or isinstance(getattr(kind, "__next__", None), FunctionType)
