"""`InputSpec`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from oarlock.core import dtypes
from oarlock.core.dtypes import DTypeLike
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.ir.types import UNKNOWN


class InputSpec:
    """The shape and dtype of an input. A size of None or -1 may change from call to call."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, list | tuple):
            raise TypeError(f"shape must be a list of sizes, got {shape!r}")
        self.shape = tuple(
            checked_integer("each size", UNKNOWN if each is None else each, at_least=UNKNOWN)
            for each in shape
        )
        self.dtype = dtypes.FROM_TORCH[dtypes.torch_dtype(dtype)]
        self.name, self.stop_gradient = name, stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> Self:
        """The spec with a tensor's shape and dtype, and by default its name."""
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected a Tensor, got {type(tensor).__name__}")
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: Any, name: str | None = None) -> Self:
        """The spec with an array's shape and dtype."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int]) -> Self:
        """Adds a first axis."""
        sizes = list(batch_size) if isinstance(batch_size, list | tuple) else [batch_size]
        if len(sizes) != 1:
            raise ValueError(f"batch_size must be one size, got {batch_size!r}")
        self.shape = (checked_integer("batch_size", sizes[0], at_least=UNKNOWN), *self.shape)
        return self

    def unbatch(self) -> Self:
        """Removes the first axis."""
        if not self.shape:
            raise ValueError("a 0-D input has no axis to remove")
        self.shape = self.shape[1:]
        return self

    def _fields(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.name, self.stop_gradient

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __repr__(self) -> str:
        return "InputSpec(shape={}, dtype={}, name={}, stop_gradient={})".format(*self._fields())
