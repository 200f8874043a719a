"""Lengths, ranges and indices that are not known until the program runs."""

from __future__ import annotations

import functools
import operator
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting.growing import is_growing, list_length, packed
from oarlock.jit.rewriting.symbolic import (
    NUMBER_TYPES,
    Either,
    Number,
    Opaque,
    is_recorded,
    kind_of,
)


def shape_of(thing: Any) -> Any:
    """`thing.shape`, with a `Number` for each size that would be given as -1."""
    shape = thing.shape
    if not is_recorded(thing) or -1 not in shape:
        return shape
    sizes: list[Any] = [Number(e) if isinstance(e, Tensor) else e for e in ops.sizes_of(thing)]
    return Size(sizes)


class Count(Number):
    """`x.size`, where it is not known yet. Like `ElementCount`, it can be called."""

    def __init__(self, counted: Tensor) -> None:
        super().__init__(ops.numel(counted))
        self._shape = shape_of(counted)

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[dim]


class _Compared(Opaque):
    """One side of `==` or `!=`. A list itself would need the truth of each item's comparison."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def _reason(self) -> str:
        return "sizes that are not known yet can be compared only with a list or tuple of numbers"

    def _operate(self, name: str, other: Any, is_reflected: bool) -> Any:
        own, other = self._items, other._items if isinstance(other, _Compared) else other
        if not _holds_numbers(other):
            return getattr(operator, name)(own, other)
        # A list never equals a tuple, but a `Size` may equal either.
        if len(own) != len(other) or type(own)() != type(other)():
            return name == "ne"
        pairs = [first == second for first, second in zip(own, other, strict=True)]
        if any(each is False for each in pairs):
            return name == "ne"
        is_equal = functools.reduce(operator.and_, pairs)
        return is_equal if name == "eq" else is_equal ^ True


def _holds_numbers(thing: Any) -> bool:
    return type(thing) in (tuple, list, Size) and all(kind_of(x) in NUMBER_TYPES for x in thing)


def comparable(thing: Any) -> Any:
    """What to give to `==` or `!=` in place of `thing`."""
    if is_growing(thing):
        packed(thing)._refuse()
    is_open = _holds_numbers(thing) and any(isinstance(each, Number) for each in thing)
    return _Compared(thing) if is_open else thing


def length_of(thing: Any) -> Any:
    """`len(thing)`, or a `Number` for a first size that is not known yet."""
    if is_growing(thing):
        return list_length(thing)
    return shape_of(thing)[0] if is_recorded(thing) and thing.ndim else len(thing)


def as_index(index: Any) -> Any:
    """An index or a shape, with a tensor for each integer `Number`."""
    if type(index) in (tuple, list, Size):
        return type(index)(map(as_index, index))
    if type(index) is slice:
        bounds = (index.start, index.stop, index.step)
        return slice(*(as_index(_as_integer(each, is_bound=True)) for each in bounds))
    index = _as_integer(index)
    if isinstance(index, Number) and index._kind is int:
        return index._tensor
    return index._refuse() if isinstance(index, Opaque) else index


def _as_integer(thing: Any, is_bound: bool = False) -> Any:
    """An offset that starts at 0, and has tensors added to it, means one integer on every path.
    Only as a bound does a tensor with axes mean that too."""
    if not isinstance(thing, Either) or thing._options.keys() != {int, Tensor}:
        return thing
    tensor = thing._options[Tensor]
    if not tensor.is_integer() or tensor.dtype is dtypes.bool or (tensor.ndim and not is_bound):
        return thing
    return thing._mapped(lambda each: Number._of(each, int) if each is tensor else each)


class Indexer:
    """Indexes a recorded tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> Tensor:
        return self._tensor[as_index(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, Number):
            value = value._tensor
        self._tensor[as_index(index)] = value


class Range(Opaque):
    """A `range` that only a `for` statement can use."""

    def __init__(self, *bounds: Any) -> None:
        given = [_bound(each) for each in bounds]
        self._start, self._stop, self._step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
        if isinstance(self._step, Number):
            raise NotCapturable("the step of a range cannot depend on a tensor: use `while`")

    def _reaches(self, item: Any) -> Any:
        return item < self._stop if self._step > 0 else item > self._stop

    def _reason(self) -> str:
        return "a range that depends on a tensor can only be looped over by a `for` statement"


def range_of(*bounds: Any) -> Any:
    """`range(*bounds)`, or a `Range` if a bound depends on a tensor."""
    bounds = tuple(_as_integer(each, is_bound=True) for each in bounds)
    is_open = [isinstance(each, Tensor | Number) for each in bounds]
    # Python checks the count, the other bounds, and that the step is not zero.
    known = range(*(1 if open_ else each for each, open_ in zip(bounds, is_open, strict=True)))
    return Range(*bounds) if any(is_open) else known


def _bound(bound: Any) -> Any:
    if isinstance(bound, Number):
        operator.index(bound._kind(1))
        return bound if bound._kind is int else Number._of(bound._tensor, int)
    if not isinstance(bound, Tensor):
        return operator.index(bound)
    if bound.dtype.is_floating_point:
        raise TypeError(f"a {bound.dtype} tensor of shape {list(bound.shape)} is not an index")
    return Number._of(bound, int)
