"""The types of values."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from oarlock.core import dtypes
from oarlock.core.sizes import could_match
from oarlock.core.symbols import Expression, Extent, new_size

UNKNOWN = -1
# Stands for an unknown size when a kernel runs on `meta` tensors. It divides by 2 to 8.
STAND_IN = 840


class Kind(enum.Enum):
    DENSE = "tensor"
    SELECTED_ROWS = "selected_rows"
    TAPE = "tape"  # What an op's kernel saved for its gradient.


@dataclass(frozen=True)
class TensorType:
    """A value's sizes, dtype and kind.

    A size that is not known until the program runs is an expression in `sizes`, and -1 in `shape`.
    A -1 that is given for one becomes a new symbol. Types are equal if their shapes are.
    """

    sizes: tuple[Extent, ...] = field(compare=False)
    dtype: dtypes.dtype
    kind: Kind = Kind.DENSE
    # The axes from outermost in memory to innermost, if not in order. It decides whether a reshape
    # of the value is a view, and so whether a write to that reaches the value.
    layout: tuple[int, ...] | None = field(default=None, compare=False)
    shape: tuple[int, ...] = field(init=False)

    def __post_init__(self) -> None:
        shape = tuple(UNKNOWN if isinstance(each, Expression) else each for each in self.sizes)
        sizes = tuple(new_size() if each == UNKNOWN else each for each in self.sizes)
        vars(self).update(shape=shape, sizes=sizes)

    @classmethod
    def of(cls, data: torch.Tensor) -> TensorType:
        dtype = dtypes.FROM_TORCH[data.dtype]
        if data.is_sparse:
            return cls(tuple(data.shape), dtype, Kind.SELECTED_ROWS)
        layout = None if data.is_contiguous() else data.dim_order()
        return cls(tuple(data.shape), dtype, layout=layout)

    @property
    def is_static(self) -> bool:
        return UNKNOWN not in self.shape

    @property
    def can_have_gradient(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.torch_type.is_complex

    def admits(self, shape: Sequence[int]) -> bool:
        """Whether a tensor of `shape`, which may have unknown sizes too, could have this type."""
        return could_match(self.shape, shape)

    def covering(self, sizes: Sequence[Extent]) -> TensorType:
        """This type, with a new symbol wherever `sizes` may differ."""
        pairs = zip(self.sizes, sizes, strict=True)
        return replace(self, sizes=tuple(a if a == b else UNKNOWN for a, b in pairs))

    def renewed(self) -> TensorType:
        """This type, with a new symbol for each unknown size."""
        return self.covering(self.shape)

    def prototype(self, shape: Sequence[int] | None = None) -> torch.Tensor:
        """A `meta` tensor of this type."""
        if shape is None:
            shape = [STAND_IN if size == UNKNOWN else size for size in self.shape]
        layout = self.layout or range(len(shape))
        return torch.empty_permuted(shape, list(layout), dtype=self.dtype.torch_type, device="meta")

    def __str__(self) -> str:
        if self.kind is Kind.TAPE:
            return "tape"
        return f"{self.kind.value}<{'x'.join([*map(str, self.shape), self.dtype.label])}>"


TAPE = TensorType((), dtypes.bool, Kind.TAPE)
