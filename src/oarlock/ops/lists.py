"""Lists of tensors whose length is not known until a program runs.

Such a list is two ordinary tensors, so loops, gradients and files need nothing new for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.declare import internal_op
from oarlock.core.op import Effect, Precision, Trait
from oarlock.core.tensor import Tensor
from oarlock.ops.arguments import axis_index


@internal_op(
    precision=Precision.EXEMPT,
    effect=Effect.VIEW,
    traits=Trait.KEEPS_DTYPE,
    sizes=lambda flat, x: (flat.numel + x.numel,),
)
def appended(flat: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """The vector `flat`, and then the elements of `x`.

    It leaves room after the result for the next call, so that a long list is not copied each time.
    """
    if flat.is_meta or (torch.is_grad_enabled() and (flat.requires_grad or x.requires_grad)):
        return torch.cat((flat, x.flatten()))
    memory: Any = flat.untyped_storage()
    start, end = len(flat), len(flat) + x.numel()
    if getattr(memory, "filled", None) != start or memory.nbytes() < end * flat.itemsize:
        memory = flat.new_empty(2 * end).untyped_storage()
        flat.new_empty(0).set_(memory, 0, (start,), (1,)).copy_(flat)
    memory.filled = end
    longer = flat.new_empty(0).set_(memory, 0, (end,), (1,))
    longer[start:] = x.flatten()
    return longer


class PackedList(NamedTuple):
    """`flat` has all the tensors' elements. `table` has a row for each: its count, and its shape.

    Methods take `known`, the sizes that all of them have, with -1 for the others.
    """

    flat: Tensor
    table: Tensor

    @classmethod
    def empty(cls, dtype: dtypes.dtype, rank: int) -> PackedList:
        return cls(ops.zeros([0], dtype), ops.zeros([0, 1 + rank], dtypes.int64))

    def with_tensor(self, x: Tensor) -> PackedList:
        row = ops.concat([x.numel().reshape([1]), ops.shape(x).to(x.place)])
        return PackedList(appended(self.flat, x), ops.concat([self.table, row.unsqueeze(0)]))

    def with_list(self, other: PackedList) -> PackedList:
        return PackedList(appended(self.flat, other.flat), ops.concat([self.table, other.table]))

    def with_item(self, index: Any, x: Tensor) -> PackedList:
        """With `x` at `index`, which is not negative. Places that it skips are left empty."""
        skipped = ops.zeros([(index - self.length()).clip(0), self.table.shape[1]], dtypes.int64)
        longer = PackedList(self.flat, ops.concat([self.table, skipped]))
        return longer.part(0, index).with_tensor(x).with_list(self.part(index + 1, None))

    def part(self, start: Any, end: Any) -> PackedList:
        table = self.table[start:end]
        first = self.table[:start, 0].sum()
        return PackedList(self.flat[first : first + table[:, 0].sum()], table)

    def length(self) -> Tensor:
        return ops.shape(self.table)[0]

    def item(self, index: Any, known: Sequence[int]) -> Tensor:
        is_inside = (self.length() > index) & (-self.length() <= index)
        ops.require(is_inside, "IndexError", "list index out of range")
        row, end = self.table[index], self.table[:, 0].cumsum()[index]
        return self.flat[end - row[0] : end].reshape(_sizes(row, known)).clone()

    def stacked(self, axis: int, known: Sequence[int]) -> Tensor:
        whole = self.flat.reshape([self.length(), *self._common_sizes(known)])
        return whole.moveaxis(0, axis).clone()

    def joined(self, axis: int, known: Sequence[int]) -> Tensor:
        axis = axis_index(axis, len(known))
        sizes, lengths = self._common_sizes(known, but=axis), self.table[:, 1 + axis]
        sizes[axis] = total = lengths.sum()
        if axis == 0:
            return self.flat.reshape(sizes).clone()
        # Each tensor is [outer, its length, inner]. This finds the row of `inner` for each place.
        outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
        starts, own = (
            each.repeat_interleave(lengths) for each in (lengths.cumsum() - lengths, lengths)
        )
        places = starts * (outer - 1) + ops.arange(total) + ops.arange(outer).unsqueeze(1) * own
        rows = self.flat.reshape([total * outer, inner])
        return rows.index_select(places.flatten()).reshape(sizes)

    def _common_sizes(self, known: Sequence[int], but: int | None = None) -> list[Any]:
        ops.require(self.length() > 0, "ValueError", "there must be at least one tensor to join")
        for axis in (at for at, size in enumerate(known) if size == -1 and at != but):
            column = self.table[:, 1 + axis]
            ops.require(column == column[0], "ValueError", f"the tensors differ on axis {axis}")
        return _sizes(self.table[0], known)


def _sizes(row: Tensor, known: Sequence[int]) -> list[Any]:
    return [row[1 + axis] if size == -1 else size for axis, size in enumerate(known)]
