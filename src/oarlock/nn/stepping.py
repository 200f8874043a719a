"""The loop of a recurrent layer or a decoder, whose length may be known only when it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oarlock import ops
from oarlock.compiler.control_flow import record_while
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor
from oarlock.utils.layers_utils import flatten, map_structure, pack_sequence_as

# Both take the time and the state.
_Step: TypeAlias = Callable[[Any, Any], tuple[Any, Any]]
_Condition: TypeAlias = Callable[[Any, Any], Any]


def run_steps(step: _Step, goes_on: _Condition, state: Any) -> tuple[Any, Any]:
    """Repeats `outputs, state = step(time, state)`, once and then while `goes_on(time, state)`.

    Returns the outputs, stacked along a first axis, and the last state. Both may be nests.
    """
    mode, steps = active_mode(), list[Any]()
    while True:
        outputs, state = step(len(steps), state)
        steps.append(outputs)
        condition = goes_on(len(steps), state)
        # A recorded condition has no value yet, so Python cannot count the steps.
        if isinstance(mode, Recorder) and isinstance(condition, Tensor):
            return _record_rest(mode, step, goes_on, steps, state)
        if not condition:
            return _stacked(steps), state


def _record_rest(
    recorder: Recorder, step: _Step, goes_on: _Condition, steps: list[Any], state: Any
) -> tuple[Any, Any]:
    """`run_steps` as a loop of the program, which goes on from the outputs in `steps`."""
    stacked = _stacked(steps)
    carried = (ops.full([], len(steps), "int64"), stacked, state)

    def refilled(tensors: Sequence[Tensor]) -> Any:
        unused = iter(tensors)
        leaves = [next(unused) if isinstance(each, Tensor) else each for each in flatten(carried)]
        return pack_sequence_as(carried, leaves)

    def condition(*tensors: Tensor) -> Tensor:
        time, _, state = refilled(tensors)
        return goes_on(time, state)

    def body(*tensors: Tensor) -> list[Tensor]:
        time, stacked, state = refilled(tensors)
        outputs, state = step(time, state)
        longer = map_structure(lambda old, new: ops.concat([old, new[None]]), stacked, outputs)
        return _tensors((time + 1, longer, state))

    return refilled(record_while(recorder, condition, body, _tensors(carried)))[1:]


def advanced(is_active: Tensor, new: Any, old: Any) -> Any:
    """The state `new` for the rows that are active, and `old` for the others."""

    def chosen(new: Tensor, old: Tensor) -> Tensor:
        rows = is_active[(..., *[None] * (new.ndim - is_active.ndim))]
        return ops.where(rows, new, old.astype(new.dtype))

    return map_structure(chosen, new, old)


def swap_batch_and_time(nest: Any) -> Any:
    """Transposes the first two axes of every tensor in the nest."""
    return map_structure(lambda x: x.transpose([1, 0, *range(2, x.ndim)]), nest)


def _stacked(steps: list[Any]) -> Any:
    return map_structure(lambda *each: ops.stack(each), *steps)


def _tensors(nest: Any) -> list[Tensor]:
    return [each for each in flatten(nest) if isinstance(each, Tensor)]
