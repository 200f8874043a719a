"""What rewritten code calls, besides `callee` and the methods of its `Frame`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from oarlock import ops
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import active_mode
from oarlock.ir import Value
from oarlock.ir.operation import instances
from oarlock.jit.errors import NotCapturable, refusals
from oarlock.jit.rewriting import aliases
from oarlock.jit.rewriting.accesses import Items, altered, examined, listener, reading, setting
from oarlock.jit.rewriting.frames import NO_FRAME, Frame
from oarlock.jit.rewriting.growing import is_growing, list_item, single
from oarlock.jit.rewriting.jumps import BREAK, CONTINUE, ONWARD, Jump, Way
from oarlock.jit.rewriting.sizes import Indexer, comparable, shape_of
from oarlock.jit.rewriting.snapshots import Snapshot, contents_of
from oarlock.jit.rewriting.symbolic import Number, Opaque, Unusable, is_recorded, truth
from oarlock.jit.rewriting.syntax import ADDED
from oarlock.jit.rewriting.tracing import Variables, lookalikes

# Rewritten code finds these here too.
__all__ = [
    "BREAK",
    "CONTINUE",
    "NO_FRAME",
    "comparable",
    "examined",
    "reading",
    "setting",
    "shape_of",
    "truth",
]

# Functions


def run(body: Callable[[Frame], Jump | None], reader: Any, outliving: Sequence[str]) -> Any:
    """Runs a function's body. `reader` is a closure over its local variables."""
    cells = dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))
    frame, mode = Frame(Variables(cells, outliving)), active_mode()
    if not isinstance(mode, Recorder):
        return _result(frame, body(frame))
    for cell in cells.values():  # As after `function(*items)`.
        single(contents_of(cell))
    with ExitStack() as stack:
        if (noted := refusals.get()) is None:
            stack.callback(refusals.reset, refusals.set(noted := []))
        if (watched := lookalikes.get(None)) is None:
            stack.callback(lookalikes.reset, lookalikes.set(watched := Snapshot([])))
        earlier, last = len(noted), mode.block.last_op
        try:
            result = _result(frame, body(frame))
        except Exception as error:
            if len(noted) == earlier or error is noted[earlier]:
                raise
        if len(noted) > earlier:  # The user's code caught it.
            raise noted[earlier]
        aliases.check_writes(mode, result, after=last)
        if location := watched.undo_changes():
            raise NotCapturable(
                "this tensor condition decides which container a variable refers to, and one of "
                "them is changed later: copy it before the change",
                location,
            )
    return result


def _result(frame: Frame, jump: Jump | None) -> Any:
    if jump is None or jump.ways == ONWARD.ways:
        return None
    return frame.where(jump, Way.ONWARD, functools.partial(returning, None)).value


def returning(value: Any) -> Jump:
    """`return value`."""
    return Jump.certain(Way.RETURN, value)


def has_jumped(jump: Jump | None) -> bool:
    """Whether a `finally` block ended in `return`, `break` or `continue`."""
    return jump is not None and not decided(jump.took(Way.ONWARD), "a jump out of `finally`")


# Variables


def read(reader: Any) -> Any:
    """The variable that the closure `reader` gives."""
    try:
        value = reader()
    except NameError as error:
        raise UnboundLocalError(
            f"cannot access local variable {error.name!r} where it is not associated with a value"
        ) from None
    return value._refuse() if type(value) is Unusable else value


def assign(reader: Any, value: Any) -> Any:
    """`:=` inside an added lambda, for the variable that the closure `reader` gives."""
    reader.__closure__[0].cell_contents = value
    return value


def without_added(names: Any, order: Sequence[str]) -> Any:
    """What `locals()` or `dir()` gave in a part, as it would be in the original function."""
    if type(names) is list:
        return [each for each in names if not each.startswith(ADDED)]
    kept = [*(each for each in order if each in names), *without_added(list(names), order)]
    return {name: names[name] for name in kept}


# Expressions


def negated(condition: Any) -> Any:
    """`not`, for a bool or the `Number` that stands for one."""
    return condition ^ True


def decided(condition: Any, construct: str) -> bool:
    """`condition`, for a `construct` that a program cannot hold, and so Python must decide."""
    if isinstance(condition, Number):
        raise NotCapturable(f"{construct} cannot depend on a tensor")
    return condition


def asserted(condition: Any, message: Callable[[], Any], text: str) -> Any:
    """`condition`, or True if it is left to the program. `text` is the assertion's source."""
    if not isinstance(condition, Number):
        return condition
    token = refusals.set([])
    try:
        text = str(message() or text)
    except NotCapturable:  # The message would show what only a run knows.
        pass
    finally:
        refusals.reset(token)
    ops.require(condition._tensor, "AssertionError", text)
    return True


def concrete(value: Any) -> Any:
    """`value`, for a `match` statement, or anything else that would look into a stand-in."""
    for stand_in in instances(value, Opaque):
        stand_in._refuse()
    return value


def matched(value: Any) -> Any:
    """`value`, for a `match` statement whose patterns read attributes."""
    if (heard := listener.get()) is not None:
        heard.opens([value])
    return value


def whole(items: Any) -> Any:
    """`items`, for a comprehension or for unpacking, which would take a stretch for one item."""
    return concrete(items) if is_growing(items) else items


class _ListIndexer:
    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        return list_item(self._items, index)


def subscripted(thing: Any) -> Any:
    """What to index in place of `thing`, so that a tensor takes a `Number` as an index."""
    if is_growing(thing):
        return _ListIndexer(thing)
    return Indexer(thing) if is_recorded(thing) else thing


def stored_in(thing: Any) -> Any:
    """What to index in place of `thing`, in the target of an assignment."""
    if is_growing(thing):
        concrete(thing)
    return Items(thing) if isinstance(thing, dict | list) else subscripted(altered(thing))


def identical(first: Any, second: Any) -> bool:
    """`first is second`, unless the answer depends on which way the program goes."""
    if first is not second and first is not None and second is not None:
        for each in (first, second):
            if isinstance(each, Opaque):
                each._refuse()
        if is_recorded(first) and is_recorded(second) and _might_be_same(first, second):
            raise NotCapturable("a tensor condition decides whether these are the same tensor")
    return first is second


def _might_be_same(first: Any, second: Any) -> bool:
    mode: Any = active_mode()
    if not isinstance(first, Value) and not isinstance(second, Value):
        return False
    return aliases.might_be_same(mode.adopt(first), mode.adopt(second))
