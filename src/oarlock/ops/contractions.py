"""Products other than the plain matrix product, and distances."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.declare import composite, op
from oarlock.core.op import Precision, Trait
from oarlock.core.tensor import Tensor
from oarlock.kernels.widening import product
from oarlock.ops.arguments import axis_index, integers
from oarlock.ops.products import check_one_dtype, matmul, product_shape
from oarlock.ops.promotion import computed_wide, of_one_dtype, promoted, widened
from oarlock.ops.sizing import (
    Shape,
    Shaped,
    agreed,
    broadcast,
    like_first,
    operands_in,
    reduced_shape,
    with_size,
)

# With more rows than this, `cdist` takes a matrix product, which is quicker and less exact.
_ROWS_FOR_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": math.inf,
}
_FIRST_OF_SIZE_3 = 9  # Paddle's default for the axis of `cross`


@composite()
def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """A matrix times a vector."""
    if (x.ndim, vec.ndim) != (2, 1):
        raise ValueError(f"mv needs a matrix and a vector, got {[*x.shape]} and {[*vec.shape]}")
    return matmul(x, vec)


@op(
    inplace=True,
    one_dtype=True,
    traits=Trait.WIDENS,
    sizes=lambda input, x, y: (agreed(x.shape[0], y.shape[0]), x.shape[1], y.shape[2]),
)
def baddbmm(
    input: torch.Tensor, x: torch.Tensor, y: torch.Tensor, beta: float = 1.0, alpha: float = 1.0
) -> torch.Tensor:
    """`beta * input + alpha * bmm(x, y)`."""
    check_one_dtype(input, x, y)
    return product(functools.partial(torch.baddbmm, beta=beta, alpha=alpha), input, x, y)


@composite()
def addmm_(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`addmm`, stored in `input`."""
    # Backward reads the factors, and `input` may be one of them.
    x, y = (each.clone() if each is input else each for each in (x, y))
    return input.copy_(input.addmm(x, y, beta, alpha))


@op(
    listed_with="matmul",
    precision=Precision.HALF,
    sizes=lambda x, y: x.shape[:-1] + y.shape[:-1] if x.ndim and y.ndim else x.shape + y.shape,
)
def inner(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The products summed over the last axis of both. A 0-D operand scales the other."""
    return product(torch.inner, *promoted(x, y))


@op(
    precision=Precision.TOTAL,
    method=False,
    sizes=lambda x, y, axis: with_size(broadcast(x, y), axis),
)
@computed_wide
def vecdot(x: torch.Tensor, y: torch.Tensor, axis: int = -1) -> torch.Tensor:
    """`sum(conj(x) * y, axis)`, with broadcasting."""
    return torch.mul(*promoted(x.conj(), y)).sum(axis)


def contracted_axes(axes: Any, x_rank: int) -> tuple[list[int], list[int]]:
    axes = axes.tolist() if isinstance(axes, torch.Tensor) else axes
    if isinstance(axes, int):
        if axes < 0:
            raise ValueError(f"a number of axes must not be negative, got {axes}")
        return list(range(x_rank - axes, x_rank)), list(range(axes))
    lists = axes if axes and isinstance(axes[0], list | tuple | torch.Tensor) else [axes]
    of_x, of_y = integers(lists[0]), integers(lists[min(1, len(lists) - 1)])
    # The longer list also supplies the rest of the shorter one.
    return of_x + of_y[len(of_x) :], of_y + of_x[len(of_y) :]


def _contracted_shape(x: Shaped, y: Shaped, axes: Any) -> Shape | None:
    if any(operands_in(axes)):
        return None
    gone = zip((x, y), contracted_axes(axes, x.ndim), strict=True)
    return tuple(
        n for each, own in gone for n in (reduced_shape(each, own, False) if own else each.shape)
    )


@op(listed_with="matmul", precision=Precision.HALF, sizes=_contracted_shape)
def tensordot(x: torch.Tensor, y: torch.Tensor, axes: Any = 2) -> torch.Tensor:
    """The products summed over pairs of axes.

    `axes` is a count of the last of `x` and first of `y`, one list for both, or a list for each.
    """
    check_one_dtype(x, y)
    return product(functools.partial(torch.tensordot, dims=contracted_axes(axes, x.ndim)), x, y)


@op(function=False, one_dtype=True, sizes=lambda x: x[0].shape[:-1] + x[-1].shape[1:])
@computed_wide
def multi_dot(x: Sequence[torch.Tensor]) -> torch.Tensor:
    """The product of two or more matrices, in the cheapest order."""
    return torch.linalg.multi_dot(tuple(of_one_dtype(x)))


@op(
    sizes=lambda x, y: tuple(
        a * b for a, b in itertools.zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1)
    )[::-1]
)
@computed_wide
def kron(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """The Kronecker product: a copy of `y` scaled by each element of `x`."""
    return torch.kron(*(each.contiguous() for each in promoted(x, y)))


@op(sizes=lambda x, y: broadcast(x, y))
@computed_wide
def cross(x: torch.Tensor, y: torch.Tensor, axis: int | None = _FIRST_OF_SIZE_3) -> torch.Tensor:
    """The cross product along `axis`, by default the first of size 3."""
    if axis is None or axis == _FIRST_OF_SIZE_3:
        if 3 not in x.shape:
            raise ValueError(f"cross needs an axis of size 3, got shape {list(x.shape)}")
        axis = x.shape.index(3)
    return torch.linalg.cross(*promoted(x, y), dim=axis)


@op(
    precision=Precision.TOTAL, sizes=lambda x, axis1, axis2: reduced_shape(x, [axis1, axis2], False)
)
def trace(x: torch.Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> torch.Tensor:
    """The sum of each `diagonal`."""
    return widened(x.diagonal(offset, axis1, axis2)).sum(-1).to(x.dtype)


@op(sizes=lambda x, n: (x.numel, x.numel if n is None else n))
@computed_wide
def vander(x: torch.Tensor, n: int | None = None, increasing: bool = False) -> torch.Tensor:
    """A column for each power of the vector `x`, from `n - 1` down to 0."""
    count = len(x) if n is None else n
    if x.ndim != 1 or count < 0:
        raise ValueError("vander needs a vector, and a number of columns that is not negative")
    factors = torch.cat([torch.ones_like(x)[:, None], x[:, None].expand(-1, count)], 1)
    powers = factors[:, :count].cumprod(1).to(x.dtype)
    return powers if increasing else powers.flip(1)


@op(precision=Precision.TOTAL)
@computed_wide
def dist(x: torch.Tensor, y: torch.Tensor, p: float = 2) -> torch.Tensor:
    """The `p`-norm of all of `x - y`."""
    return torch.linalg.vector_norm(x - y, p)


@op(precision=Precision.TOTAL, sizes=lambda x, y: product_shape(x, y, False, True))
@computed_wide
def cdist(
    x: torch.Tensor,
    y: torch.Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> torch.Tensor:
    """The `p`-norm distance from each row of `x` to each row of `y`."""
    if compute_mode not in _ROWS_FOR_PRODUCT or p < 0:
        raise ValueError(f"p must be 0 or more, and compute_mode one of {[*_ROWS_FOR_PRODUCT]}")
    if p == 2 and max(x.size(-2), y.size(-2)) > _ROWS_FOR_PRODUCT[compute_mode]:
        return torch.cdist(x, y, p, "use_mm_for_euclid_dist")
    # PyTorch's own kernel for this has no second derivative.
    return torch.linalg.vector_norm(x[..., None, :] - y[..., None, :, :], p, -1)


@op(
    precision=Precision.TOTAL,
    method=False,
    sizes=lambda x: (x.shape[0] * (x.shape[0] - 1) // 2,),
)
@computed_wide
def pdist(x: torch.Tensor, p: float = 2.0) -> torch.Tensor:
    """The `p`-norm distance from each row of the matrix `x` to each later one."""
    if x.ndim != 2:
        raise ValueError(f"pdist needs a matrix, got shape {list(x.shape)}")
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], p, -1)


@op(precision=Precision.FLOAT32_AT_O1, inplace=True, sizes=like_first)
@computed_wide
def renorm(x: torch.Tensor, p: float, axis: int, max_norm: float) -> torch.Tensor:
    """`x` with each slice along `axis` scaled down to a `p`-norm of at most `max_norm`."""
    return x.renorm(p, axis_index(axis, x.ndim), max_norm)
