"""Functions that settle an argument before they call their op."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from oarlock import ops
from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import FROM_TORCH, wide_type
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.keywords import with_other_spellings
from oarlock.core.tensor import Tensor
from oarlock.ops.layouts import is_channels_last


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype that arithmetic on it accumulates in."""
    return x.astype(FROM_TORCH[wide_type(x.dtype.torch_type)])


@with_other_spellings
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


@with_other_spellings
def pad(
    x: Tensor,
    pad: Sequence[int] | Tensor,
    mode: str = "constant",
    value: float | Tensor = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Extends axes by (before, after) pairs, in mode constant, reflect, replicate or circular.

    One pair per spatial axis starts at the last of them, as in [left, right, top, bottom]. In
    constant mode there may also be a pair for every axis, starting at the first unless
    `pad_from_left_axis` is False, or any other number of pairs, starting at the last axis.

    >>> paddle.nn.functional.pad(paddle.ones([1, 3, 4, 4]), [1, 2, 0, 0]).shape
    paddle.Size([1, 3, 4, 7])
    """
    given = pad.flatten().unbind() if isinstance(pad, Tensor) else pad
    amounts = [each if isinstance(each, Tensor) else operator.index(each) for each in given]
    pairs = [amounts[start : start + 2] for start in range(0, len(amounts), 2)]
    channels_last = data_format is not None and is_channels_last(data_format)
    is_spatial = len(pairs) == x.ndim - 2
    if len(amounts) % 2 or len(pairs) > x.ndim or not (is_spatial or mode == "constant"):
        raise ValueError(f"cannot pad shape {list(x.shape)} by {amounts} in mode {mode!r}")
    if len(pairs) == x.ndim and pad_from_left_axis:
        pairs.reverse()
    amounts = [amount for pair in pairs for amount in pair]
    return ops.pad(x, amounts, mode, value, is_spatial and channels_last)


def zeropad2d(
    x: Tensor, padding: Sequence[int] | Tensor, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Pads images with zeros, by [left, right, top, bottom]."""
    return pad(x, padding, data_format=data_format)


@with_other_spellings
def one_hot(x: Tensor, num_classes: int | Tensor = -1, name: str | None = None) -> Tensor:
    """Adds a last axis of float32 zeros with a one at each id. -1 takes the largest id plus one."""
    is_recording = active_mode().is_recording
    if is_recording and isinstance(num_classes, Tensor):
        return ops.one_hot(x, num_classes)  # type: ignore[arg-type]
    count = checked_integer("num_classes", num_classes, at_least=-1)
    if count == -1:
        if is_recording:
            return ops.one_hot(x, ops.max(x) + 1)  # type: ignore[arg-type]
        count = int(ops.max(x)) + 1
    return ops.one_hot(x, checked_integer("num_classes", count, at_least=1))
