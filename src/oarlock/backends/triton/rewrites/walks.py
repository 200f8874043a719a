"""Takes a sweep's work to other elements than its own."""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.fusion.memory import Access, Declined, merged
from oarlock.fusion.sweeps import Instruction, Sweep
from oarlock.fusion.terms import REDUCTIONS

Mapping = Callable[[Access], Access]


def is_movable(step: Instruction) -> bool:
    """Whether it gives the same wherever its element is in a sweep."""
    if step.name == "load":
        return not (step.attribute.layers or step.attribute.picks)
    return step.name not in (*REDUCTIONS, "column", "random_level")


def moved(sweep: Sweep, count: int, mapping: Mapping) -> Sweep:
    """The same steps, on `count` elements whose accesses are `mapping` of the sweep's."""
    if not all(map(is_movable, sweep.steps)) or any(each.layers for each in sweep.stores):
        raise Declined
    result, positions = Sweep(count, labels=list(sweep.labels)), list[int]()
    for step in sweep.steps:
        step = step._replace(attribute=mapping(step.attribute)) if step.name == "load" else step
        positions.append(result.step(step.reading(tuple(positions[x] for x in step.operands))))
    result.stores = {mapping(access): positions[at] for access, at in sweep.stores.items()}
    return result


def spread(access: Access, width: int) -> Access:
    """With each element repeated along a row."""
    return access._replace(walk=merged([*access.walk, (width, 0)]))


def composed(access: Access, chosen: Access) -> Access:
    """Those of `access`'s elements that `chosen` visits in an array that holds them all in order.

    Declines unless that is a walk, which it is if no step of `chosen` carries from one of the axes
    of `access` into the next.
    """
    itemsize, offset = chosen.dtype.itemsize, access.offset
    # Each axis of `access` is a digit of an element's number: its unit, its size and its stride.
    sizes = [size for size, _ in access.walk]
    digits = [(math.prod(sizes[at + 1 :]), *axis) for at, axis in enumerate(access.walk)]
    highest = [chosen.offset // itemsize // unit % size for unit, size, _ in digits]
    offset += sum(digit * stride for digit, (_, _, stride) in zip(highest, digits, strict=True))
    axes: list[tuple[int, int]] = []
    for count, stride in reversed(chosen.walk):
        step = stride // itemsize
        while step and count > 1:
            at = next(at for at, digit in enumerate(digits) if digit[0] <= step)
            unit, size, own_stride = digits[at]
            jump = step // unit
            taken = count if (count - 1) * jump < size else size // jump
            highest[at] += (taken - 1) * jump
            if step % unit or taken < 2 or count % taken or highest[at] >= size:
                raise Declined
            axes.append((taken, jump * own_stride))
            count, step = count // taken, step * taken
        axes.append((count, 0))
    return access._replace(offset=offset, walk=merged(reversed(axes)))
