"""Comparisons, logical and bitwise functions, and choosing by a mask.

Ops that answer with booleans are never cast: rounding their inputs could only change the answer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.dtypes import HALF_TYPES, dtype_label
from oarlock.core.op import Gradients, Precision, Trait
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Scalar
from oarlock.ops.fills import fill_number, fill_tensor
from oarlock.ops.promotion import (
    compared,
    of_one_dtype,
    promoted,
    result_type,
    rounded_once,
    widened,
)
from oarlock.ops.sizing import broadcast, like_first
from oarlock.ops.sorting import nonzero


def _declare(
    name: str, function: Callable[..., torch.Tensor], doc: str, *aliases: str
) -> Callable[..., Any]:
    def kernel(x: torch.Tensor, y: torch.Tensor | Scalar) -> torch.Tensor:
        return function(*compared(x, y))

    kernel.__name__, kernel.__doc__ = name, doc
    return op(precision=Precision.EXEMPT, inplace=True, aliases=aliases, traits=Trait.POINTWISE)(
        kernel
    )


def _ordering(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """As in Paddle and NumPy, complex numbers go by their real parts, and then by the others."""

    def compare(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if not x.is_complex():
            return function(x, y)
        return torch.where(x.real == y.real, function(x.imag, y.imag), function(x.real, y.real))

    return compare


equal = _declare("equal", torch.eq, "`x == y`, element by element.", "eq")
not_equal = _declare("not_equal", torch.ne, "`x != y`, element by element.", "ne")
less_than = _declare(
    "less_than", _ordering(torch.lt), "`x < y`, element by element.", "less", "lt", "less_"
)
less_equal = _declare("less_equal", _ordering(torch.le), "`x <= y`, element by element.", "le")
greater_than = _declare(
    "greater_than", _ordering(torch.gt), "`x > y`, element by element.", "greater", "gt"
)
greater_equal = _declare(
    "greater_equal", _ordering(torch.ge), "`x >= y`, element by element.", "ge"
)

logical_and = _declare("logical_and", torch.logical_and, "Where both are nonzero.")
logical_or = _declare("logical_or", torch.logical_or, "Where either is nonzero.")
logical_xor = _declare("logical_xor", torch.logical_xor, "Where exactly one is nonzero.")


def _declare_bitwise(name: str, doc: str) -> Callable[..., Any]:
    def kernel(x: torch.Tensor, y: torch.Tensor | Scalar) -> torch.Tensor:
        return rounded_once(getattr(torch, name), x, y)

    kernel.__name__, kernel.__doc__ = name, doc
    return op(precision=Precision.EXEMPT, inplace=True, traits=Trait.POINTWISE)(kernel)


bitwise_and = _declare_bitwise("bitwise_and", "`x & y`.")
bitwise_or = _declare_bitwise("bitwise_or", "`x | y`.")
bitwise_xor = _declare_bitwise("bitwise_xor", "`x ^ y`.")


@op(precision=Precision.EXEMPT, inplace=True, sizes=broadcast)
def bitwise_left_shift(
    x: torch.Tensor, y: torch.Tensor | Scalar, is_arithmetic: bool = True
) -> torch.Tensor:
    """`x << y`. An arithmetic and a logical shift to the left are the same."""
    return rounded_once(torch.bitwise_left_shift, x, y)


@op(precision=Precision.EXEMPT, inplace=True, sizes=broadcast)
def bitwise_right_shift(
    x: torch.Tensor, y: torch.Tensor | Scalar, is_arithmetic: bool = True
) -> torch.Tensor:
    """`x >> y`. An arithmetic shift brings in copies of the sign bit, and a logical one zeros."""
    if is_arithmetic or not result_type(x, y).is_signed:
        return rounded_once(torch.bitwise_right_shift, x, y)
    x, y = promoted(x, y)
    sign_copies = (torch.full_like(x, torch.iinfo(x.dtype).min) >> y) << 1
    return ((x >> y) & ~sign_copies).masked_fill((y < 0) | (y >= 8 * x.itemsize), 0)


@op(precision=Precision.EXEMPT, inplace=True, traits=Trait.POINTWISE)
def logical_not(x: torch.Tensor) -> torch.Tensor:
    """Where `x` is zero."""
    return torch.logical_not(x)


@op(
    precision=Precision.EXEMPT,
    inplace=True,
    aliases=("__invert__", "bitwise_invert", "bitwise_invert_"),
    traits=Trait.POINTWISE,
)
def bitwise_not(x: torch.Tensor) -> torch.Tensor:
    """`~x`."""
    return torch.bitwise_not(x)


@op(precision=Precision.EXEMPT, traits=Trait.POINTWISE)
def isclose(
    x: torch.Tensor,
    y: torch.Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> torch.Tensor:
    """Where `|x - y| <= atol + rtol * |y|`."""
    of_one_dtype((x, y))
    return torch.isclose(widened(x), widened(y), rtol, atol, equal_nan)


@composite()
def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Whether `isclose` holds everywhere, as a 0-D tensor."""
    return isclose(x, y, rtol, atol, equal_nan).all()


@op(precision=Precision.EXEMPT)
def equal_all(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Whether the shapes and all the elements are equal, as a 0-D tensor."""
    if x.shape != y.shape:
        return x.new_zeros((), dtype=torch.bool)
    return torch.eq(*compared(x, y)).all()


def _choice_gradient(g: Tensor, out: Tensor, condition: Tensor, x: Any, y: Any) -> Gradients:
    return {"x": lambda: choose(condition, g, 0.0), "y": lambda: choose(condition, 0.0, g)}


@internal_op(ir_name="where", traits=Trait.POINTWISE, gradient=_choice_gradient)
def choose(
    condition: torch.Tensor, x: torch.Tensor | Scalar, y: torch.Tensor | Scalar
) -> torch.Tensor:
    if condition.dtype is not torch.bool:
        raise TypeError(f"condition must be bool, got {dtype_label(condition.dtype)}")
    if not isinstance(x, torch.Tensor) and not isinstance(y, torch.Tensor):
        return torch.where(condition, x, y)
    if (dtype := result_type(x, y)) in HALF_TYPES:
        x, y = (fill_tensor(each, dtype, condition.device) for each in (x, y))
    return torch.where(condition, *promoted(x, y))


@composite()
def where(
    condition: Tensor,
    x: Tensor | Scalar | None = None,
    y: Tensor | Scalar | None = None,
    name: str | None = None,
) -> Any:
    """`x` where `condition` holds and `y` elsewhere. With neither, the indices where it holds."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither")
    return choose(condition, x, y)


@composite()
def where_(
    condition: Tensor,
    x: Tensor | None = None,
    y: Tensor | Scalar | None = None,
    name: str | None = None,
) -> Tensor:
    """`where`, stored in `x`."""
    if not isinstance(x, Tensor) or y is None:
        raise ValueError("where_ needs a tensor for x, and y")
    return x.copy_(choose(condition, x, y))


@op(precision=Precision.EXEMPT, sizes=like_first)
def isin(
    x: torch.Tensor, test_x: torch.Tensor, assume_unique: bool = False, invert: bool = False
) -> torch.Tensor:
    """Which elements of `x` occur in `test_x`, or with `invert` which do not."""
    if x.dtype is torch.bool or x.is_complex():
        return (x.unsqueeze(-1) == test_x.flatten()).any(-1) ^ bool(invert)
    return torch.isin(widened(x), widened(test_x), assume_unique=assume_unique, invert=invert)


@op(inplace=True, traits=Trait.POINTWISE, backward=True)
def masked_fill(x: torch.Tensor, mask: torch.Tensor, value: torch.Tensor | Scalar) -> torch.Tensor:
    """`x` with `value` wherever `mask` is nonzero. The three broadcast."""
    if isinstance(value, torch.Tensor):
        return torch.where(mask.bool(), fill_tensor(value, x.dtype, x.device), x)
    return x.masked_fill(mask.bool(), fill_number(value, x.dtype))
