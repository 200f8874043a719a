"""Guards what is one object on one path and two on the other.

After `y = a if t else b`, Python's `y` is `a` or `b`, but the program's is a third tensor. That
shows only if one of them is written, and then another is read.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from oarlock.compiler.recorder import Recorder
from oarlock.ir import Operation, Program, Value
from oarlock.ir.value import Memory
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting.snapshots import reachable

# The others need no checks.
_programs_with_joins: weakref.WeakSet[Program] = weakref.WeakSet()


@dataclass(eq=False)
class _Joined(Memory):
    """The memory of a branch's or loop's result, which eagerly would be one of `sources`."""

    sources: frozenset[Memory] = frozenset()
    # The last op that the branch or loop added. Writes up to there are part of the result.
    complete_at: Operation | None = None


def origins(memory: Memory) -> set[Memory]:
    """All that `memory` might be, eagerly."""
    return {memory, *(memory.sources if isinstance(memory, _Joined) else ())}


def join(recorder: Recorder, result: Any, sources: Iterable[Memory]) -> None:
    """Notes that `result`, which has no views yet, stands for one of `sources`."""
    result.memory = _Joined(result, None, frozenset(sources), recorder.block.last_op)
    _programs_with_joins.add(recorder.program)


def might_be_same(first: Value, second: Value) -> bool:
    """Whether two values that the program keeps apart could share memory eagerly."""
    ours, theirs = first.memory, second.memory
    return ours is not theirs and not origins(ours).isdisjoint(origins(theirs))


def check_writes(
    recorder: Recorder, results: Any, after: Operation | None = None, repeats: bool = False
) -> None:
    """Refuses a write that misses a possible alias, in the ops `after` one in the current block.

    `results` holds the tensors that are read afterwards. A loop's body `repeats`.
    """
    block = recorder.block
    if recorder.program not in _programs_with_joins or not block.latest_versions:
        return
    ops, op = [], block.last_op
    while op is not None and op is not after:
        ops.append(op)
        op = op.previous
    # The writes so far, and how many of them came before each op's results were made.
    writes: list[tuple[Memory, Operation]] = []
    included: dict[object, int] = {}

    def check_read(memory: Memory) -> None:
        birth = memory.complete_at if isinstance(memory, _Joined) else memory.first.owner
        own = origins(memory)
        for written, write in writes[included.get(birth, 0) :]:
            if written is not memory and not own.isdisjoint(origins(written)):
                raise refusal(write.location)

    for op in ops[::-1] * (2 if repeats else 1):
        for operand in op.inputs if writes else ():
            check_read(operand.memory)
        for version in op.versions:
            others = origins(version.memory) - {version.memory}
            if not all(each.first.is_computed for each in others):
                raise refusal(op.location)  # Its owner would look for the change there.
            writes.append((version.memory, op))
        included[op] = len(writes)
    for each in reachable(results) if writes else ():
        if issubclass(type(each), Value):
            check_read(each.memory)


def refusal(location: str | None = None) -> NotCapturable:
    """The error for a write, at `location`, that might miss an alias."""
    return NotCapturable(
        "a tensor condition decides whether the tensor that is changed in place here shares memory "
        "with another one: clone() it before the change, or compute a new tensor",
        location,
    )
