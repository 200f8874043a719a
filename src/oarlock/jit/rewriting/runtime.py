"""What rewritten code calls, besides the methods of its `Frame`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any

from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.ir.operation import instances
from oarlock.jit.errors import NotCapturable, refusals
from oarlock.jit.rewriting import aliases
from oarlock.jit.rewriting.frames import NO_FRAME, Frame
from oarlock.jit.rewriting.functions import rewritten
from oarlock.jit.rewriting.jumps import BREAK, CONTINUE, ONWARD, Jump, Way
from oarlock.jit.rewriting.sizes import Indexer, as_index, length_of, range_of, shape_of
from oarlock.jit.rewriting.snapshots import Snapshot
from oarlock.jit.rewriting.source import OARLOCK
from oarlock.jit.rewriting.symbolic import Number, Opaque, Unusable, is_recorded, truth
from oarlock.jit.rewriting.syntax import ADDED
from oarlock.jit.rewriting.tracing import Variables, lookalikes

# Rewritten code finds these here too.
__all__ = ["BREAK", "CONTINUE", "NO_FRAME", "shape_of", "truth"]

# While this holds a function, it is shown each callee, and may return another to call.
call_observer: ContextVar[Callable[[Any], Any] | None] = ContextVar("observer", default=None)

# Builtins that would need a tensor's contents or sizes. By id, as a callee may not be hashable.
_SUBSTITUTES: dict[int, Any] = {
    id(range): range_of,
    id(len): length_of,
    id(bool): lambda value=False, /: truth(value),
}
# To these, an integer tensor means just what a Python integer does.
_TAKE_SIZES = frozenset(
    (
        *("reshape", "view", "expand", "broadcast_to", "tile", "unflatten", "slice", "arange"),
        *("zeros", "ones", "empty", "full", "full_like", "rand", "randn", "to_tensor"),
        *("interpolate", "upsample", "pad", "zeropad2d", "fold", "affine_grid", "sequence_mask"),
        *(
            family.format(rank)
            for family in ("conv{}d_transpose", "adaptive_avg_pool{}d", "max_unpool{}d")
            for rank in (1, 2, 3)
        ),
    )
)


# Functions


def run(body: Callable[[Frame], Jump | None], reader: Any, outliving: Sequence[str]) -> Any:
    """Runs a function's body. `reader` is a closure over its local variables."""
    cells = dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))
    frame, mode = Frame(Variables(cells, outliving)), active_mode()
    if not isinstance(mode, Recorder):
        return _result(frame, body(frame))
    with ExitStack() as stack:
        if (noted := refusals.get()) is None:
            stack.callback(refusals.reset, refusals.set(noted := []))
        if (watched := lookalikes.get(None)) is None:
            stack.callback(lookalikes.reset, lookalikes.set(watched := Snapshot([])))
        earlier, last = len(noted), mode.block._last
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
    return Jump.certain(Way.RETURN, value)


def has_jumped(jump: Jump | None) -> bool:
    return jump is not None and not decided(jump.took(Way.ONWARD), "a jump out of `finally`")


# Calls


def callee(function: Any) -> Any:
    """What to call in place of `function`. The caller's own frame then makes the call."""
    if (observer := call_observer.get()) is not None:
        function = observer(function) or function
    twin = rewritten(function)
    if twin is function and active_mode().is_recording:
        if id(function) in _SUBSTITUTES:
            return _SUBSTITUTES[id(function)]
        if function is isinstance or function is type or _is_oarlocks(function):
            return functools.partial(_call_checked, function)
    return twin


def _is_oarlocks(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and function.__code__.co_filename.startswith(OARLOCK)


def _call_checked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These callees go by an argument's type, so a stand-in would mislead them."""
    if stand_ins := list(instances([args, list(kwargs.values())], Opaque)):
        if function.__name__ in _TAKE_SIZES:
            args, kwargs = as_index(args), {key: as_index(each) for key, each in kwargs.items()}
        elif function not in (isinstance, type) or isinstance(args[0], Opaque):
            stand_ins[0]._refuse()
    result = function(*args, **kwargs)
    return Tensor if function is type and result is Value else result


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
    return condition ^ True


def decided(condition: Any, construct: str) -> bool:
    if isinstance(condition, Number):
        raise NotCapturable(f"{construct} cannot depend on a tensor")
    return condition


def concrete(value: Any) -> Any:
    """`value`, for a `match` statement."""
    for stand_in in instances(value, Opaque):
        stand_in._refuse()
    return value


def subscripted(thing: Any) -> Any:
    return Indexer(thing) if is_recorded(thing) else thing


def identical(first: Any, second: Any) -> bool:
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
