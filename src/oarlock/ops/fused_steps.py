"""The small fused ops: a product with its epilogue, dropout with a sum, and SwiGLU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dispatch import casting
from oarlock.core.op import Effect, Precision
from oarlock.core.tensor import Tensor
from oarlock.kernels.fused import node
from oarlock.kernels.fused.activations import Swiglu
from oarlock.kernels.fused.dropout import Dropout
from oarlock.kernels.products import matrix_product
from oarlock.ops.activations import gelu, relu, silu_slope
from oarlock.ops.fused_checks import check_floating, check_rows, check_shapes
from oarlock.ops.products import check_one_dtype, product_shape
from oarlock.ops.sizing import broadcast

EPILOGUES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu_,
    "gelu": F.gelu,
}


def _epilogue_as_linear(
    linear: Any, x: Any, y: Any, bias: Any, trans_x: bool, trans_y: bool, activation: str
) -> Any:
    result = None if trans_x else linear(x, y, bias, trans_y)
    if result is None or activation == "none":
        return result
    with casting(None):
        return {"relu": relu, "gelu": gelu}[activation](result)


@internal_op(
    precision=Precision.HALF,
    as_linear=_epilogue_as_linear,
    sizes=lambda x, y, trans_x, trans_y: product_shape(x, y, trans_x, trans_y),
)
def fused_gemm_epilogue(
    x: torch.Tensor,
    y: torch.Tensor,
    bias: torch.Tensor | None,
    trans_x: bool,
    trans_y: bool,
    activation: str,
) -> torch.Tensor:
    """`activation(x @ y + bias)`, for a matrix `y`."""
    check_floating(x=x)
    check_one_dtype(x, y, bias)
    if y.ndim != 2:
        raise ValueError(f"the weight must be a matrix, got shape {list(y.shape)}")
    x, y = x.mT if trans_x and x.ndim > 1 else x, y.T if trans_y else y
    check_shapes(y.shape[1:], bias=bias)
    return EPILOGUES[activation](matrix_product(x, y, bias))


@internal_op(effect=Effect.RANDOM, sizes=lambda x, y: broadcast(x, y))
def fused_dropout_add(
    x: torch.Tensor, y: torch.Tensor, p: float, upscale: bool, training: bool
) -> torch.Tensor:
    """`dropout(x) + y`."""
    check_floating(x=x, y=y)
    dropout = Dropout.of(p, training, upscale)
    return dropout.apply(x, dropout.draw(x.shape, x.device), y)


def _swiglu_formula(x: Any, y: Any) -> Any:
    return None if y is None or x.shape != y.shape else (x * x.sigmoid()).to(x.stored) * y


def _swiglu_gradients(grad: Any, x: Any, y: Any) -> Any:
    if y is None:
        return None
    return {"x": silu_slope(grad * y, x), "y": grad * x * x.sigmoid()}


def _swiglu_of_halves(x: Tensor, y: Tensor | None) -> Any:
    return swiglu(*x.unflatten(-1, [2, -1]).unbind(-2)) if y is None else None


@internal_op(
    one_dtype=True,
    sizes=lambda x, y: (*x.shape[:-1], x.shape[-1] // 2) if y is None else x.shape,
    formula=_swiglu_formula,
    backward=_swiglu_gradients,
    parts=_swiglu_of_halves,
)
def swiglu(x: torch.Tensor, y: torch.Tensor | None = None) -> torch.Tensor:
    """`silu(x) * y`. Without `y`, the two are the halves of `x`'s last axis."""
    check_floating(x=x)
    if y is None:
        check_rows(x)
        if x.shape[-1] % 2:
            raise ValueError(f"without y, the last axis of x must be even, got {list(x.shape)}")
        x, y = x.unflatten(-1, (2, x.shape[-1] // 2)).unbind(-2)
    check_one_dtype(x, y)
    check_shapes(x.shape, y=y)
    return node.run(Swiglu(), x, y)[0]
