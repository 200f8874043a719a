"""The ops of a float8 linear layer, which the precision policy puts in place of a half one."""

from __future__ import annotations

import math
from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import as_dtype
from oarlock.core.op import Gradients, Precision
from oarlock.core.places import torch_device
from oarlock.core.tensor import Tensor
from oarlock.core.typing import DTypeLike
from oarlock.kernels import float8_linear as kernels
from oarlock.kernels.float8 import RECIPES
from oarlock.ops.backward import sum_to
from oarlock.ops.queries import shape_of
from oarlock.ops.sizing import Shape, Shaped


def _saved_shapes(x: Shaped, recipe: str, is_turned: bool) -> list[Shape]:
    shape = math.prod(x.shape[:-1]), x.shape[-1]
    return [
        shape[::-1] if is_turned else shape,
        RECIPES[recipe].input.transposed.scales_shape(*shape),
    ]


@internal_op(precision=Precision.EXEMPT, sizes=_saved_shapes)
def float8_saved_input(x: torch.Tensor, recipe: str, is_turned: bool = False) -> list[torch.Tensor]:
    """The codes and scales of a layer's input, as the weight's gradient reads them.

    The codes are [tokens, features], or the reverse if `is_turned`.
    """
    return kernels.saved_input(x, recipe, is_turned)


@internal_op(precision=Precision.EXEMPT, sizes=lambda seed, weight: weight.shape)
def float8_weight_gradient(
    seed: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    weight: torch.Tensor,
    is_transposed: bool,
    recipe: str,
    is_turned: bool = False,
) -> torch.Tensor:
    """It has the type of `weight`, whose values are not read."""
    return kernels.WeightGradient.apply(
        seed, codes, scales, weight, is_transposed, recipe, is_turned
    )


def _linear_gradient(
    g: Tensor, out: Tensor, x: Tensor, weight: Tensor, bias: Any, flips: bool, recipe: str, *_: Any
) -> Gradients:
    is_turned = kernels.wants_turned_codes(torch_device(), recipe)
    return {
        "x": lambda: float8_linear(g, weight, None, not flips, recipe, x.dtype, True),
        "weight": lambda: float8_weight_gradient(
            g, *float8_saved_input(x, recipe, is_turned), weight, flips, recipe, is_turned
        ),
        "bias": lambda: sum_to(g, shape_of(bias)),
    }


@internal_op(
    precision=Precision.EXEMPT,
    sizes=lambda x, weight, is_transposed: (*x.shape[:-1], weight.shape[not is_transposed]),
    gradient=_linear_gradient,
)
def float8_linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    is_transposed: bool,
    recipe: str,
    dtype: DTypeLike,
    is_seed: bool = False,
) -> torch.Tensor:
    """`x @ weight + bias` in `dtype`, with the operands rounded as `recipe` says.

    A transposed weight is [out, in]. With `is_seed`, `x` is rounded as a gradient is.
    """
    if x.size(-1) != weight.size(int(is_transposed)):
        shape = list((weight.mT if is_transposed else weight).shape)
        raise ValueError(f"the shapes {list(x.shape)} and {shape} cannot be multiplied")
    element_type = as_dtype(dtype).torch_type
    return kernels.linear(x, weight, bias, is_transposed, recipe, element_type, is_seed)
