"""Paddle's arrays of tensors, held as packed lists."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.graph import Variable
from oarlock.ops.lists import PackedList


class Retyped(Exception):
    """An array's elements are not what was assumed, so the model is read again."""


@dataclass(frozen=True)
class TensorArray:
    """`element` has the type that all the tensors share, with -1 where their sizes may differ.

    A loop needs it before the first write, so it begins as what the file declares, and each write
    corrects it.
    """

    packed: PackedList
    element: Variable

    @classmethod
    def empty(cls, element: Variable) -> TensorArray:
        return cls(PackedList.empty(element.dtype or dtypes.float32, len(element.shape)), element)

    def holding(self, flat: Tensor, table: Tensor) -> TensorArray:
        return replace(self, packed=PackedList(flat, table))

    def item(self, index: Any) -> Tensor:
        return self.packed.item(index, self.element.shape)

    def part(self, start: Any, end: Any) -> TensorArray:
        return self.holding(*self.packed.part(start, end))

    def with_item(self, index: Any, x: Tensor) -> TensorArray:
        self.admit(x)
        length = self.packed.length()
        if _is_proved_equal(index, length):
            return self.holding(*self.packed.with_tensor(x))
        return self.holding(*self.packed.with_item(index, x))

    def admit(self, other: Tensor | Variable) -> None:
        element, shape = self.element, tuple(other.shape)
        if element.is_settled:
            if element.dtype is not other.dtype or len(element.shape) != len(shape):
                raise ValueError("the tensors of an array must agree in dtype and rank")
            shape = tuple(a if a == b else -1 for a, b in zip(element.shape, shape, strict=True))
        was_right = (element.dtype, element.shape) == (other.dtype, shape)
        element.dtype, element.shape, element.is_settled = other.dtype, shape, True
        if not was_right:
            raise Retyped

    def join(self, other: TensorArray) -> None:
        """Makes the two agree, since either may be what a branch or a loop gives."""
        for first, second in ((self, other), (other, self)):
            if second.element.is_settled or not first.element.is_settled:
                first.admit(second.element)


def _is_proved_equal(index: Any, length: Any) -> bool:
    known = getattr(index, "elements", index)
    return known is not None and length.elements is not None and bool(known == length.elements)
