"""Functions that settle an argument before they call their op."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from oarlock import ops
from oarlock.core.dtypes import FROM_TORCH, wide_type
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor
from oarlock.ops.layouts import is_channels_last


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype that arithmetic on it accumulates in."""
    return x.astype(FROM_TORCH[wide_type(x.dtype._torch)])


def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`."""
    return ops.silu_(x) if inplace else ops.silu(x)


def rrelu(
    x: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = True,
    name: str | None = None,
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper) while training, and else their mean."""
    lower = checked_number("lower", lower, at_least=0, at_most=1)
    upper = checked_number("upper", upper, at_least=lower, at_most=1)
    return ops.rrelu(x, lower, upper) if training else ops.leaky_relu(x, (lower + upper) / 2)


def pad(
    x: Tensor,
    pad: Sequence[int] | Tensor,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Extends axes by (before, after) pairs, in mode constant, reflect, replicate or circular.

    One pair per spatial axis starts at the last of them, as in [left, right, top, bottom]. In
    constant mode there may also be a pair for every axis, starting at the first unless
    `pad_from_left_axis` is False, or any other number of pairs, starting at the last axis.
    """
    amounts = [operator.index(each) for each in pad]
    pairs = [amounts[start : start + 2] for start in range(0, len(amounts), 2)]
    channels_last = data_format is not None and is_channels_last(data_format)
    is_spatial = len(pairs) == x.ndim - 2
    if len(amounts) % 2 or len(pairs) > x.ndim or not (is_spatial or mode == "constant"):
        raise ValueError(f"cannot pad shape {list(x.shape)} by {amounts} in mode {mode!r}")
    if len(pairs) == x.ndim and pad_from_left_axis:
        pairs.reverse()
    amounts = [amount for pair in pairs for amount in pair]
    return ops.pad(x, amounts, mode, value, is_spatial and channels_last)


def one_hot(x: Tensor, num_classes: int | Tensor = -1, name: str | None = None) -> Tensor:
    """Adds a last axis of float32 zeros with a one at each id. -1 takes the largest id plus one."""
    count = operator.index(num_classes)
    if count == -1:
        count = int(ops.max(x)) + 1
    return ops.one_hot(x, checked_integer("num_classes", count, at_least=1))


def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` divided by its `p`-norm along `axis`, or by `epsilon` if that is larger."""
    result = ops.normalize(x, p, axis, epsilon)
    if out is not None and not could_match(out.shape, x.shape):
        raise ValueError(f"out has shape {list(out.shape)}, not {list(x.shape)}")
    return result if out is None else ops.assign_out_(out, result)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalises each channel of each sample by its own statistics. It keeps no running ones."""
    if not use_input_stats or running_mean is not None or running_var is not None:
        raise NotImplementedError("instance_norm has no running statistics; batch_norm has")
    return ops.instance_norm(x, weight, bias, eps, data_format)
