"""Computes a value again in the sweep that reads it, where that moves less memory.

A norm's result is the usual case. Its gradient's sweep reads the norm's input anyway, so the result
need not be kept from one pass to the other. Where the passes are two programs, `compiler.budget`
repeats such an op in the second, and this moves it into its reader.
"""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from oarlock.fusion.memory import Access, Buffer, innermost
from oarlock.fusion.sweeps import Instruction, Limits, Sweep
from oarlock.fusion.trace import Launch

# A few instructions each, so that they hide behind the loads.
_CHEAP = frozenset(
    ("number", "add", "subtract", "multiply", "negate", "abs", "round", "convert", "where")
) | {"less", "less_equal", "equal", "and", "or", "not"}
_MOST_STEPS_REPEATED = 24


def is_cheap(launches: Sequence[Launch]) -> bool:
    """Whether a reader could do the last of an op's launches. Any others find statistics."""
    sweeps = [each for each in launches if isinstance(each, Sweep) and each.producer is None]
    if not sweeps or len(sweeps) < len(launches):
        return False
    return all(each.name in _CHEAP or each.name == "load" for each in sweeps[-1].steps)


def rematerialize(launches: Sequence[Launch], kept: Collection[Buffer], limits: Limits) -> None:
    """Changes sweeps in place. A store that nothing reads any more is left to be dropped."""
    readers = Counter(buffer for each in launches for buffer in set(each.reads))
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for at, launch in enumerate(launches):
        for buffer in launch.writes:
            writers[buffer].append(at)
    barriers = sorted(at for buffer, found in writers.items() if buffer.is_input for at in found)
    for at, later in enumerate(launches):
        for access in later.loads if isinstance(later, Sweep) else ():
            assert isinstance(later, Sweep)
            found = writers[access.buffer]
            earlier = launches[found[0]] if len(found) == 1 else None
            if not (isinstance(earlier, Sweep) and access in earlier.stores) or access.layers:
                continue
            # If this is all that the earlier sweep is for, the whole of it can move here.
            is_moved = (
                earlier.producer is None
                and len(earlier.stores) == readers[access.buffer] == 1
                and access.buffer not in kept
            )
            # Inputs may share memory, so one may change with a write to another.
            keeps_inputs = bisect.bisect_left(barriers, found[0]) == bisect.bisect(barriers, at)
            steps = _steps_for(access, earlier, later, keeps_inputs)
            if steps is not None and _pays(steps, later, is_moved, limits):
                replace_load(access, steps, later)


def _steps_for(
    access: Access, earlier: Sweep, later: Sweep, keeps_inputs: bool
) -> dict[int, Instruction] | None:
    """Those that give `access`, in order. What `later` loads anyway is loaded and not computed."""
    at_hand = {earlier.stores[x]: x for x in later.loads if x in earlier.stores and x != access}
    listed, found, waiting = list(earlier.steps), {}, [earlier.stores[access]]
    while waiting:
        if (at := waiting.pop()) in found:
            continue
        step = listed[at]
        if at in at_hand and not at_hand[at].layers:
            step = Instruction("load", step.dtype, (), at_hand[at])
        is_load = step.name == "load"
        if not (_is_unchanged(step.attribute, keeps_inputs) if is_load else step.name in _CHEAP):
            return None
        found[at] = step
        waiting += step.operands
    return dict(sorted(found.items()))


def _is_unchanged(access: Access, keeps_inputs: bool) -> bool:
    buffer = access.buffer
    is_steady = buffer.is_constant or (keeps_inputs if buffer.is_input else buffer.writes == 1)
    return is_steady and access.layers is None and access.picks is None


def _pays(steps: dict[int, Instruction], later: Sweep, is_moved: bool, limits: Limits) -> bool:
    new = {x.attribute for x in steps.values() if x.name == "load"} - set(later.loads)
    longest = math.gcd(later.longest_row, *(innermost(each.walk)[0] for each in new))
    is_small = all(8 * each.elements <= later.count for each in new)
    return (
        (is_moved or (is_small and len(steps) <= _MOST_STEPS_REPEATED))
        and longest % (later.row_width or longest) == 0
        and longest >= min(limits.shortest_row, later.width)
        and not later.reduces_rows
        and {each.buffer for each in new}.isdisjoint(later.writes)
        and len(later.steps) + len(steps) <= limits.most_steps
        and len(later.loads) + len(later.stores) + len(new) <= limits.most_arrays
    )


def replace_load(access: Access, steps: dict[int, Instruction], later: Sweep) -> None:
    """Has `later` compute what it loaded from `access`, which is the last of `steps`."""
    inlined: dict[int, int] = {}
    moved: list[int] = []
    own, later.steps = later.steps, {}
    for at, step in steps.items():
        inlined[at] = later.step(step.reading(tuple(inlined[x] for x in step.operands)))
    for step in own:
        if step.name == "load" and step.attribute == access:
            moved.append(inlined[max(steps)])
        else:
            moved.append(later.step(step.reading(tuple(moved[x] for x in step.operands))))
    later.stores = {each: moved[at] for each, at in later.stores.items()}
