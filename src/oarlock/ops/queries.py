"""Questions about a tensor or a dtype, and printing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core import dtypes, printing
from oarlock.core.declare import composite, op
from oarlock.core.op import Precision
from oarlock.core.tensor import Tensor


@op(
    precision=Precision.EXEMPT,
    method=False,
    sizes=lambda x: (x.ndim,),
    elements=lambda x: list(x.shape),
)
def shape(input: torch.Tensor) -> torch.Tensor:
    """The shape, as an int64 vector on the CPU.

    In a recorded program it gives the sizes of each run, where `input.shape` has -1 for those that
    vary.
    """
    return torch.tensor(input.shape, dtype=torch.int64, device="cpu")


@composite(function=False, method=False)
def sizes_of(x: Tensor) -> list[Any]:
    """The shape, with a 0-D tensor for each size that is not known until the program runs."""
    return [shape(x)[axis] if size == -1 else size for axis, size in enumerate(x.shape)]


def shape_of(x: Tensor) -> Any:
    """The shape as a list if it is known, else as a tensor."""
    return list(x.shape) if -1 not in x.shape else shape(x)


@op(legacy="size", precision=Precision.EXEMPT, elements=lambda x: x.numel)
def numel(x: torch.Tensor) -> torch.Tensor:
    """The number of elements, as a 0-D tensor."""
    return x.new_full((), x.numel(), dtype=torch.int64)


@op(precision=Precision.EXEMPT)
def rank(input: torch.Tensor) -> torch.Tensor:
    """The number of axes, as a 0-D tensor."""
    return input.new_full((), input.ndim, dtype=torch.int32)


@composite()
def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Whether `x` has no elements, as a 0-D tensor."""
    return numel(x) == 0


@composite()
def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """The shape that two shapes broadcast to."""
    return broadcast_shapes(x_shape, y_shape)


@composite()
def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """The shape that all of `shapes` broadcast to. A size of -1 is one that is not known yet."""
    known = np.broadcast_shapes(*(tuple(1 if n == -1 else n for n in each) for each in shapes))
    is_open = {at - len(each) for each in shapes for at, n in enumerate(each) if n == -1}
    return [-1 if n == 1 and at - len(known) in is_open else n for at, n in enumerate(known)]


@composite(method=False)
def tolist(x: Tensor) -> Any:
    """The values as nested lists of Python numbers."""
    return x.tolist()


@composite()
def is_tensor(x: Any) -> bool:
    """Whether `x` is a Tensor."""
    return isinstance(x, Tensor)


@composite()
def is_floating_point(x: Tensor) -> bool:
    """Whether `x` holds real floating-point numbers. As in Paddle, float8 does not count."""
    return x.dtype.is_floating_point and x.dtype.itemsize > 1


@composite()
def is_complex(x: Tensor) -> bool:
    """Whether `x` holds complex numbers."""
    return x.dtype in (dtypes.complex64, dtypes.complex128)


@composite()
def is_integer(x: Tensor) -> bool:
    """Whether `x` holds integers. Booleans do not count."""
    return not (x.dtype.is_floating_point or is_complex(x) or x.dtype is dtypes.bool)


@composite()
def __repr__(x: Tensor) -> str:
    return printing.describe(x)


@composite(method=False)
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Sets how tensors print. One of over `threshold` elements shows `edgeitems` at each end."""
    printing.configure(
        sci_mode, precision=precision, threshold=threshold, edgeitems=edgeitems, linewidth=linewidth
    )
