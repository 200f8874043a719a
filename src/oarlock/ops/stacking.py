"""NumPy's ways to join and cut tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from oarlock.core.declare import composite, op
from oarlock.core.op import Effect, Precision
from oarlock.core.tensor import Tensor
from oarlock.ops.arguments import axis_index, integers
from oarlock.ops.assembly import joined_shape, split
from oarlock.ops.promotion import of_one_dtype
from oarlock.ops.sizing import Shape, Shaped


def _declare_stack(name: str, axis: int, lifted: Sequence[str], doc: str, *aliases: str) -> None:
    """`lifted` says where a scalar, a vector and so on get new axes: 1 for each, and `n` for
    each of their own."""

    def shape_of(part: Shaped) -> Shape:
        if part.ndim >= len(lifted):
            return part.shape
        own = iter(part.shape)
        return tuple(1 if letter == "1" else next(own) for letter in lifted[part.ndim])

    def sizes(x: Sequence[Shaped] | Shaped) -> Shape | None:
        if isinstance(x, Shaped):
            return None
        parts = [replace(each, shape=shape_of(each)) for each in x]
        return joined_shape(parts, min(axis, parts[0].ndim - 1))

    def kernel(x: Sequence[torch.Tensor]) -> torch.Tensor:
        parts = x.unbind() if isinstance(x, torch.Tensor) else of_one_dtype(x)
        return getattr(torch, name)(tuple(parts))

    kernel.__name__, kernel.__doc__ = name, doc
    op(one_dtype=True, method=False, aliases=aliases, sizes=sizes)(kernel)


_declare_stack(
    "hstack", 1, ["1"], "Tensors joined along their second axis, and vectors end to end."
)
_declare_stack(
    "vstack",
    0,
    ["11", "1n"],
    "Tensors joined along their first axis. A vector is a row.",
    "row_stack",
)
_declare_stack(
    "dstack", 2, ["111", "1n1", "nn1"], "Tensors joined along their third axis, after `atleast_3d`."
)
_declare_stack("column_stack", 1, ["11", "n1"], "`hstack`, except that a vector is a column.")


@op(precision=Precision.EXEMPT, effect=Effect.VIEW)
def tensor_split(
    x: torch.Tensor, num_or_indices: int | Sequence[int], axis: int = 0
) -> list[torch.Tensor]:
    """Views of `x`, cut into a number of nearly equal pieces or before each of some indices."""
    is_count = isinstance(num_or_indices, int | np.integer)
    cuts = int(num_or_indices) if is_count else integers(num_or_indices)  # type: ignore[arg-type]
    return list(x.tensor_split(cuts, axis_index(axis, x.ndim)))


def _declare_split(name: str, axis: int, least_rank: int) -> None:
    def cut(
        x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None
    ) -> list[Tensor]:
        if x.ndim < least_rank:
            raise ValueError(f"{cut.__name__} needs at least {least_rank} dimensions, got {x.ndim}")
        return tensor_split(x, num_or_indices, min(axis, x.ndim - 1))

    cut.__name__ = cut.__qualname__ = name
    cut.__doc__ = f"`tensor_split` along axis {axis}."
    composite()(cut)


_declare_split("vsplit", 0, least_rank=2)
_declare_split("hsplit", 1, least_rank=1)
_declare_split("dsplit", 2, least_rank=3)


@composite(function=False)
def split_with_sizes(x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    """`x` cut into pieces of the given sizes."""
    if any(each < 0 for each in split_sizes):
        raise ValueError(f"split_sizes must not be negative, got {list(split_sizes)}")
    return split(x, list(split_sizes), dim)
