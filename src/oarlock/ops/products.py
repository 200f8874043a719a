"""Matrix products. Half operands accumulate in float32 and round once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.dtypes import dtype_label
from oarlock.core.op import Precision
from oarlock.core.tensor import Tensor
from oarlock.kernels.products import matrix_product
from oarlock.kernels.widening import needs_widening, product, widened


def check_one_dtype(first: torch.Tensor, *others: torch.Tensor | None) -> None:
    """Only a mix of half with float32 is promoted, and that was done before the kernel."""
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise ValueError(
                f"the operands must have one dtype, got {dtype_label(first.dtype)} and "
                f"{dtype_label(other.dtype)}: convert one with astype()"
            )


@op(legacy=("matmul_v2", "mul"), precision=Precision.HALF, aliases=("__matmul__",))
def matmul(
    x: torch.Tensor, y: torch.Tensor, transpose_x: bool = False, transpose_y: bool = False
) -> torch.Tensor:
    """The product over the last two axes, broadcast over the others. Vectors are not transposed."""
    check_one_dtype(x, y)
    x = x.mT if transpose_x and x.ndim > 1 else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    return matrix_product(x, y)


@composite()
def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """`matmul` without the transposes."""
    return matmul(input, mat2)


@op(one_dtype=True)
def bmm(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """[b, m, k] times [b, k, n], without broadcasting."""
    check_one_dtype(x, y)
    if x.ndim != 3 or y.ndim != 3 or len(x) != len(y):
        raise ValueError(f"bmm needs [b, m, k] and [b, k, n], got {[*x.shape]} and {[*y.shape]}")
    return matrix_product(x, y)


@op(one_dtype=True)
def addmm(
    input: torch.Tensor, x: torch.Tensor, y: torch.Tensor, beta: float = 1.0, alpha: float = 1.0
) -> torch.Tensor:
    """`beta * input + alpha * x @ y`."""
    check_one_dtype(input, x, y)
    return product(functools.partial(torch.addmm, beta=beta, alpha=alpha), input, x, y)


# Paddle's other modes spell a linear layer as a matmul, so lists that name that select it too.
@internal_op(legacy="linear_v2", listed_with="matmul", precision=Precision.HALF)
def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`x @ weight + bias`, for a weight of shape [in, out]."""
    check_one_dtype(x, weight, bias)
    return matrix_product(x, weight, bias)


def _einsum(operands: Sequence[torch.Tensor], equation: str) -> torch.Tensor:
    check_one_dtype(*operands)
    kernel = functools.partial(torch.einsum, equation)
    if len(operands) > 2 and needs_widening(operands[0]):
        # The products on the way may be beyond the range of half.
        return widened(kernel, *operands, stays_wide=lambda saved: True)
    result = product(kernel, *operands)
    # A lone operand may only be permuted, and that gives a view.
    return result.clone() if len(operands) == 1 else result


einsum_of = internal_op(name="einsum_of", ir_name="einsum", precision=Precision.HALF)(_einsum)
# Half gains nothing where no products are added up, and would spoil a rotary embedding's angles.
plain_einsum = internal_op(
    name="plain_einsum", listed_with="einsum", precision=Precision.TOTAL, one_dtype=True
)(_einsum)


def _contracts(equation: str) -> bool:
    """Whether two operands share an index that the result lacks."""
    given, _, kept = equation.partition("->")
    terms = [set(each) - set(kept + ". ") for each in given.split(",")]
    return any(a & b for a, b in itertools.combinations(terms, 2))


@composite(method=False)
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums products of the operands over the indices that `equation` leaves out of its result."""
    if not operands:
        raise ValueError("einsum needs at least one operand")
    return (einsum_of if _contracts(equation) else plain_einsum)(operands, equation)
