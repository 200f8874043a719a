"""Matrix products. Half operands accumulate in float32 and round once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.dtypes import FLOAT8_TYPES, dtype_label
from oarlock.core.op import Gradients, Precision, Trait
from oarlock.core.tensor import Tensor
from oarlock.kernels.products import matrix_product
from oarlock.kernels.widening import needs_widening, product, widened
from oarlock.ops.sizing import Shape, Shaped, agreed, broadcast_of


def check_one_dtype(first: torch.Tensor, *others: torch.Tensor | None) -> None:
    """Only a mix of half with float32 is promoted, and that was done before the kernel."""
    if first.dtype in FLOAT8_TYPES:
        raise TypeError("float8 is for storage: convert with astype(), or use auto_cast(float8=)")
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise ValueError(
                f"the operands must have one dtype, got {dtype_label(first.dtype)} and "
                f"{dtype_label(other.dtype)}: convert one with astype()"
            )


def _linear_backward_shapes(
    grad: Shaped, x: Shaped, weight: Shaped, wanted: Sequence[str]
) -> list[Shape]:
    return [
        {"x": x.shape, "weight": weight.shape, "bias": grad.shape[-1:]}[each] for each in wanted
    ]


@internal_op(precision=Precision.EXEMPT, one_dtype=True, sizes=_linear_backward_shapes)
def linear_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    wanted: Sequence[str],
    is_transposed: bool = False,
) -> list[torch.Tensor]:
    """The gradients of 'x', 'weight' and 'bias' that `wanted` names, in its order.

    A transposed weight is [out, in].
    """
    weight = weight.t() if is_transposed else weight
    rows = grad if grad.ndim == 2 else grad.reshape(-1, weight.shape[1])
    gradients = []
    for name in wanted:
        if name == "x":
            gradients.append(matrix_product(rows, weight.t()).view(x.shape))
        elif name == "weight":
            inputs = x.reshape(len(rows), len(weight))
            left, right = (rows, inputs) if is_transposed else (inputs, rows)
            gradients.append(matrix_product(left.t(), right))
        else:
            gradients.append(rows.sum(0))
    return gradients


def product_shape(x: Shaped, y: Shaped, transpose_x: bool, transpose_y: bool) -> Shape:
    rows = () if x.ndim == 1 else (x.shape[-1 if transpose_x else -2],)
    columns = () if y.ndim == 1 else (y.shape[-2 if transpose_y else -1],)
    return (*broadcast_of(x.shape[:-2], y.shape[:-2]), *rows, *columns)


def _matmul_gradient(
    g: Tensor, out: Tensor, x: Any, y: Any, flips_x: bool, flips_y: bool
) -> Gradients:
    if y.ndim == 2 and x.ndim > 1 and not flips_x:
        name = {"x": "x", "y": "weight"}.__getitem__
        return lambda wanted: linear_backward(g, x, y, [*map(name, wanted)], flips_y)
    # Summing over a broadcast batch afterwards would round half products before they are added.
    if min(x.ndim, y.ndim) < 2 or x.type().sizes[:-2] != y.type().sizes[:-2]:
        return None
    return {
        "x": lambda: matmul(y, g, flips_y, True) if flips_x else matmul(g, y, False, not flips_y),
        "y": lambda: matmul(g, x, True, flips_x) if flips_y else matmul(x, g, not flips_x),
    }


@op(
    legacy=("matmul_v2", "mul"),
    precision=Precision.HALF,
    aliases=("__matmul__",),
    sizes=product_shape,
    gradient=_matmul_gradient,
    as_linear=lambda linear, x, y, flips_x, flips: None if flips_x else linear(x, y, None, flips),
)
def matmul(
    x: torch.Tensor, y: torch.Tensor, transpose_x: bool = False, transpose_y: bool = False
) -> torch.Tensor:
    """The product over the last two axes, broadcast over the others. Vectors are not transposed.

    [..., m, k] times [..., k, n] gives [..., m, n]. Half operands are summed in float32, and
    rounded once.

    >>> paddle.matmul(paddle.ones([8, 2, 3]), paddle.ones([5, 3]), transpose_y=True).shape
    paddle.Size([8, 2, 5])
    """
    check_one_dtype(x, y)
    x = x.mT if transpose_x and x.ndim > 1 else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    return matrix_product(x, y)


@composite()
def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """`matmul` without the transposes."""
    return matmul(input, mat2)


@op(
    one_dtype=True,
    traits=Trait.WIDENS,
    sizes=lambda x, y: (agreed(x.shape[0], y.shape[0]), x.shape[1], y.shape[2]),
)
def bmm(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """[b, m, k] times [b, k, n], without broadcasting."""
    check_one_dtype(x, y)
    if x.ndim != 3 or y.ndim != 3 or len(x) != len(y):
        raise ValueError(f"bmm needs [b, m, k] and [b, k, n], got {[*x.shape]} and {[*y.shape]}")
    return matrix_product(x, y)


@op(one_dtype=True, traits=Trait.WIDENS, sizes=lambda input, x, y: (x.shape[0], y.shape[1]))
def addmm(
    input: torch.Tensor, x: torch.Tensor, y: torch.Tensor, beta: float = 1.0, alpha: float = 1.0
) -> torch.Tensor:
    """`beta * input + alpha * x @ y`."""
    check_one_dtype(input, x, y)
    return product(functools.partial(torch.addmm, beta=beta, alpha=alpha), input, x, y)


def _linear_shape(x: Shaped, weight: Shaped, bias: Shaped | None) -> Shape:
    return broadcast_of(product_shape(x, weight, False, False), () if bias is None else bias.shape)


def _linear_gradient(
    g: Tensor, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Gradients:
    if weight.ndim != 2 or (
        bias is not None and (bias.shape != weight.shape[1:] or -1 in bias.shape)
    ):
        return None
    return lambda wanted: linear_backward(g, x, weight, wanted)


# Paddle's other modes spell a linear layer as a matmul, so lists that name that select it too.
@internal_op(
    legacy="linear_v2",
    listed_with="matmul",
    precision=Precision.HALF,
    sizes=_linear_shape,
    gradient=_linear_gradient,
    as_linear=lambda linear, x, weight, bias: linear(x, weight, bias, False),
)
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


def _einsum_shape(operands: Sequence[Shaped], equation: str) -> Shape:
    terms, is_explicit, result = equation.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Shape] = {}
    for term, operand in zip(terms.split(","), operands, strict=True):
        left = iter(operand.shape)
        for index in term:
            own = tuple(itertools.islice(left, operand.ndim - len(term) + 1 if index == "." else 1))
            sizes[index] = broadcast_of(sizes.get(index, ()), own)
    if not is_explicit:
        result = "." + "".join(sorted(x for x in sizes if x != "." and terms.count(x) == 1))
    return tuple(size for index in result for size in sizes.get(index, ()))


einsum_of = internal_op(
    sizes=_einsum_shape, name="einsum_of", ir_name="einsum", precision=Precision.HALF
)(_einsum)
# Half gains nothing where no products are added up, and would spoil a rotary embedding's angles.
plain_einsum = internal_op(
    sizes=_einsum_shape,
    name="plain_einsum",
    listed_with="einsum",
    precision=Precision.TOTAL,
    one_dtype=True,
)(_einsum)


def _contracts(equation: str) -> bool:
    """Whether two operands share an index that the result lacks."""
    given, _, kept = equation.partition("->")
    terms = [set(each) - set(kept + ". ") for each in given.split(",")]
    return any(a & b for a, b in itertools.combinations(terms, 2))


@composite(method=False)
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums products of the operands over the indices that `equation` leaves out of its result.

    >>> paddle.einsum("bqd,bkd->bqk", paddle.ones([2, 3, 8]), paddle.ones([2, 5, 8])).shape
    paddle.Size([2, 3, 5])
    """
    if not operands:
        raise ValueError("einsum needs at least one operand")
    return (einsum_of if _contracts(equation) else plain_einsum)(operands, equation)
