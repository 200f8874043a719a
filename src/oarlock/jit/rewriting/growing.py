"""Lists that grow in a tensor's branch or loop.

Such a list stays the same Python object, and holds a `Stretch` in place of the tensors that only a
run can count. So whatever else refers to the list sees it grow too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from oarlock.compiler.recorder import Recorder
from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.tensor import Tensor
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting import aliases
from oarlock.jit.rewriting.accesses import altered
from oarlock.jit.rewriting.symbolic import Number, Symbolic
from oarlock.ops.lists import PackedList


@dataclass(eq=False)
class Element:
    """What all of a list's tensors are known to be. It only ever becomes vaguer."""

    dtype: dtypes.dtype
    shape: tuple[int, ...]

    def cover(self, other: Element | Tensor) -> None:
        if other.dtype is not self.dtype or len(other.shape) != len(self.shape):
            raise NotCapturable("a list that a tensor lets grow must hold one dtype and one rank")
        self.shape = tuple(
            a if a == b else -1 for a, b in zip(self.shape, other.shape, strict=True)
        )


@dataclass(eq=False, repr=False)
class Stretch(Symbolic):
    """Any number of tensors, as one item of a list."""

    packed: PackedList
    element: Element

    def __copy__(self) -> Stretch:
        return Stretch(self.packed, self.element)

    def _tensors(self) -> list[Tensor]:
        return list(self.packed)

    def _has_items(self) -> Any:
        return Number(self.packed.length() > 0)

    def _reason(self) -> str:
        return (
            "a tensor decides how long this list is, so it can only be appended to, indexed, "
            "looped over, or given to len, stack or concat"
        )


def is_growing(thing: Any) -> bool:
    return type(thing) in (list, tuple) and any(type(each) is Stretch for each in thing)


def single(item: Any) -> Any:
    """`item`, for a variable of its own. To give that a stretch would miscount its list."""
    return item._refuse() if type(item) is Stretch else item


def could_grow(thing: Any) -> bool:
    return type(thing) is list and all(isinstance(each, Tensor | Stretch) for each in thing)


def element_of(items: Sequence[Any]) -> Element:
    stretch = next((each for each in items if type(each) is Stretch), None)
    return (
        stretch.element if stretch is not None else Element(items[0].dtype, tuple(items[0].shape))
    )


def packed(items: Sequence[Any], element: Element | None = None) -> Stretch:
    """All the items as one."""
    if len(items) == 1 and type(items[0]) is Stretch:
        return items[0]
    if not could_grow(list(items)):
        raise NotCapturable("a list that a tensor lets grow can hold only tensors")
    recorder, element = cast(Recorder, active_mode()), element or element_of(items)
    with casting(None):
        starts_packed = items and type(items[0]) is Stretch
        whole = (
            items[0].packed
            if starts_packed
            else PackedList.empty(element.dtype, len(element.shape))
        )
        for each in items[1:] if starts_packed else items:
            is_many = type(each) is Stretch
            element.cover(each.element if is_many else each)
            whole = whole.with_list(each.packed) if is_many else whole.with_tensor(each)
    if items:
        # Eagerly the list holds the tensors themselves, and so would show a later write to one.
        held = (each.packed.flat if type(each) is Stretch else each for each in items)
        sources = [x for each in held for x in aliases.origins(recorder.adopt(each).memory)]
        aliases.join(recorder, whole.flat, sources)
    return Stretch(whole, element)


def pack_in_place(items: list[Any], element: Element | None = None) -> None:
    altered(items)[:] = [packed(items, element)]


class ListCell:
    """Makes the contents of a list one more variable of a branch or loop."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    @property
    def cell_contents(self) -> Stretch:
        return packed(self.items)

    @cell_contents.setter
    def cell_contents(self, stretch: Stretch) -> None:
        altered(self.items)[:] = [stretch]


def list_length(items: Sequence[Any]) -> Number:
    return Number(packed(items).packed.length())


def list_item(items: Sequence[Any], index: Any) -> Tensor:
    if type(index) is int and index < 0 and not is_growing(items[index:]):
        return items[index]
    whole = packed(items)
    if not isinstance(index, int | Number | Tensor):
        whole._refuse()
    with casting(None):
        at = index._tensor if isinstance(index, Number) else index
        found = whole.packed.item(at, whole.element.shape)
    recorder = cast(Recorder, active_mode())
    aliases.join(recorder, found, aliases.origins(recorder.adopt(whole.packed.flat).memory))
    return found


def list_stacked(x: Sequence[Any], axis: int = 0, name: str | None = None) -> Tensor:
    whole = packed(x)
    with casting(None):
        return whole.packed.stacked(axis, whole.element.shape)


def list_joined(x: Sequence[Any], axis: int = 0, name: str | None = None) -> Tensor:
    whole = packed(x)
    with casting(None):
        return whole.packed.joined(axis, whole.element.shape)
