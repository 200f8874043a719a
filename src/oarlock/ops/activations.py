"""Activation functions."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op, op
from oarlock.core.dtypes import torch_dtype, wide_type
from oarlock.core.op import Precision
from oarlock.core.typing import DTypeLike
from oarlock.ops.layouts import is_channels_last


@internal_op(inplace=True)
def relu(x: torch.Tensor) -> torch.Tensor:
    """`max(x, 0)`."""
    return torch.relu(x)


@internal_op()
def relu6(x: torch.Tensor) -> torch.Tensor:
    """`x` clipped to [0, 6]."""
    return F.relu6(x)


@internal_op(inplace=True)
def leaky_relu(x: torch.Tensor, negative_slope: float = 0.01) -> torch.Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    # The gradient at zero is one in Paddle, and the slope in PyTorch's own kernel.
    return torch.where(x < 0, x * negative_slope, x)


@internal_op()
def prelu(x: torch.Tensor, weight: torch.Tensor, data_format: str = "NCHW") -> torch.Tensor:
    """`leaky_relu` with the slopes in `weight`: one in all, or one per channel."""
    axis = -1 if is_channels_last(data_format) else 1
    weight = weight.to(x.dtype)
    if weight.numel() == 1:
        return torch.prelu(x, weight.reshape(1))
    if x.ndim < 2 or weight.shape != (x.shape[axis],):
        raise ValueError(f"prelu needs one slope, or one per channel, got {list(weight.shape)}")
    return torch.prelu(x.movedim(axis, 1), weight).movedim(1, axis)


@internal_op(inplace=True)
def elu(x: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return F.elu(x, alpha)


@internal_op()
def gelu(x: torch.Tensor, approximate: bool | str = False) -> torch.Tensor:
    """`x` times the normal distribution function of `x`. True or 'tanh' approximates that."""
    if not isinstance(approximate, str):
        approximate = "tanh" if approximate else "none"
    return F.gelu(x, approximate=approximate)


@op(inplace=True)
def sigmoid(x: torch.Tensor) -> torch.Tensor:
    """`1 / (1 + exp(-x))`."""
    return torch.sigmoid(x)


@internal_op(legacy="swish", inplace=True, aliases=("swish",))
def silu(x: torch.Tensor) -> torch.Tensor:
    """`x * sigmoid(x)`."""
    return F.silu(x)


@internal_op()
def mish(x: torch.Tensor) -> torch.Tensor:
    """`x * tanh(softplus(x))`."""
    return F.mish(x)


@internal_op(legacy="hard_swish")
def hardswish(x: torch.Tensor) -> torch.Tensor:
    """`x * relu6(x + 3) / 6`."""
    return F.hardswish(x)


@internal_op(legacy="hard_sigmoid")
def hardsigmoid(x: torch.Tensor, slope: float = 0.1666667, offset: float = 0.5) -> torch.Tensor:
    """`slope * x + offset`, clipped to [0, 1]."""
    line = x.to(wide_type(x.dtype)) * slope + offset
    # Unlike `clamp`, `hardtanh` passes no gradient at its corners, as Paddle's kernel does not.
    return F.hardtanh(line.to(torch.result_type(x, slope)), 0.0, 1.0)


@internal_op(precision=Precision.FLOAT32_AT_O1)
def softplus(x: torch.Tensor, beta: float = 1, threshold: float = 20) -> torch.Tensor:
    """`log(1 + exp(beta * x)) / beta`, taken as `x` once `beta * x` passes `threshold`."""
    if beta == 0:
        raise ValueError("softplus divides by beta, which therefore cannot be 0")
    return F.softplus(x, beta, threshold)


@internal_op(precision=Precision.FLOAT32_AT_O1)
def softmax(x: torch.Tensor, axis: int = -1, dtype: DTypeLike | None = None) -> torch.Tensor:
    """`exp(x)`, scaled to sum to one along `axis`. A `dtype` converts `x` first."""
    return torch.softmax(x, axis, None if dtype is None else torch_dtype(dtype))


@internal_op(precision=Precision.FLOAT32_AT_O1)
def log_softmax(x: torch.Tensor, axis: int = -1, dtype: DTypeLike | None = None) -> torch.Tensor:
    """The logarithm of `softmax`, computed without underflow."""
    return torch.log_softmax(x, axis, None if dtype is None else torch_dtype(dtype))


@internal_op()
def glu(x: torch.Tensor, axis: int = -1) -> torch.Tensor:
    """The first half of `axis`, times the sigmoid of the second half."""
    return F.glu(x, axis)
