"""Convolution without a bias, which Paddle adds in an op of its own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, cast

import torch

from oarlock.core.declare import internal_op
from oarlock.core.errors import warn
from oarlock.core.op import Precision, Trait
from oarlock.core.symbols import new_size
from oarlock.kernels.products import can_run_tuned
from oarlock.kernels.widening import needs_widening, product
from oarlock.ops.arguments import integers
from oarlock.ops.padding_spec import is_same, per_axis, spatial_padding
from oarlock.ops.products import check_one_dtype
from oarlock.ops.sizing import (
    Shape,
    Shaped,
    ceil_divided,
    images_like,
    is_known,
    numbers_in,
    spatial,
)

_FEWEST_REORDERED = 1 << 13
_KERNELS = {1: torch.conv1d, 2: torch.conv2d, 3: torch.conv3d}
_TRANSPOSED = {1: torch.conv_transpose1d, 2: torch.conv_transpose2d, 3: torch.conv_transpose3d}


def _convolve(
    x: torch.Tensor,
    weight: torch.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
) -> torch.Tensor:
    if channels_last:
        x = x.movedim(-1, 1)
    stride, pairs, dilation = _geometry(x, weight, stride, padding, dilation, channels_last)
    rank = len(stride)
    is_training = torch.is_grad_enabled() and weight.requires_grad
    if rank == 2 and x.ndim == 4 and (is_training or needs_widening(x)) and can_run_tuned(x):
        from oarlock.backends.cpu import eager_convolution as convolution  # It imports LLVM.

        geometry = convolution.Geometry.of(x, weight, stride, pairs, dilation, groups)
        if convolution.wants_own_convolution(x, weight, geometry):
            result = convolution.own_convolution(x, weight, geometry)
            return result.movedim(1, -1) if channels_last else result
    if rank == 2 and x.ndim == 4 and x.is_cpu and x.numel() >= _FEWEST_REORDERED:
        # The kernel would reorder its input and its result. This way the next op gets them as is.
        x = x.contiguous(memory_format=torch.channels_last)
    if any(before != after for before, after in pairs):
        x = torch.nn.functional.pad(x, [cells for pair in reversed(pairs) for cells in pair])
        pairs = [(0, 0)] * rank
    even_padding = [before for before, _ in pairs]
    if x.is_cpu and weight.shape[2:].numel() == 1 and max(stride) > 1 and not any(even_padding):
        # With a few channels last, the kernel that skips cells corrupts the heap in backward.
        cells: list[Any] = [..., *(slice(None, None, step) for step in stride)]
        x, stride = x[tuple(cells)], (1,) * rank
    result = product(_KERNELS[rank], x, weight, None, stride, even_padding, dilation, groups)
    return result.movedim(1, -1) if channels_last else result


def _convolve_transposed(
    x: torch.Tensor,
    weight: torch.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
    output_padding: Any,
    output_size: Any,
) -> torch.Tensor:
    if channels_last:
        x = x.movedim(-1, 1)
    stride, pairs, dilation = _geometry(x, weight, stride, padding, dilation, channels_last)
    rank = len(stride)
    least = _least_sizes(x.shape[2:], weight.shape[2:], stride, dilation, pairs)
    extra = _extra_cells(least, stride, dilation, output_padding, output_size)

    kernel, zeros = _TRANSPOSED[rank], [0] * rank
    if all(before == after for before, after in pairs):
        even_padding = [before for before, _ in pairs]
        result = product(kernel, x, weight, None, stride, even_padding, extra, groups, dilation)
    else:
        result = product(kernel, x, weight, None, stride, zeros, extra, groups, dilation)
        result = torch.nn.functional.pad(result, [-n for pair in reversed(pairs) for n in pair])
    return result.movedim(1, -1) if channels_last else result


def _geometry(
    x: torch.Tensor,
    weight: torch.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    channels_last: bool,
) -> tuple[tuple[int, ...], list[tuple[int, int]], tuple[int, ...]]:
    """Each spatial axis's stride, padding and dilation, for `x` with its channels first."""
    check_one_dtype(x, weight)
    rank = weight.ndim - 2
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    if is_same(padding) and max(dilation) > 1:
        warn("as in Paddle, padding='SAME' turns dilation off; to keep it, give padding in cells")
        dilation = (1,) * rank
    pairs = spatial_padding(padding, x.shape[2:], weight.shape[2:], stride, dilation, channels_last)
    return stride, pairs, dilation


def transposed_sizes(
    old: Any, window: Any, stride: Any, dilation: Any, pairs: Any, *ends: Any
) -> list[int]:
    """The spatial sizes of a transposed convolution's result."""
    least = _least_sizes(old, window, stride, dilation, pairs)
    return [*map(operator.add, least, _extra_cells(least, stride, dilation, *ends))]


def _least_sizes(*geometry: Any) -> list[int]:
    axes = zip(*geometry, strict=True)
    return [(size - 1) * step + (k - 1) * gap + 1 - sum(pair) for size, k, step, gap, pair in axes]


def _extra_cells(
    least: list[int],
    stride: tuple[int, ...],
    dilation: tuple[int, ...],
    output_padding: Any,
    output_size: Any,
) -> list[int]:
    """The cells that a transposed convolution adds at the end of each axis."""
    name = "output_padding" if output_size is None else "output_size"
    given = integers(output_padding if output_size is None else output_size)
    given *= len(least) if len(given) == 1 else 1
    lowest = [0] * len(least) if output_size is None else least
    highest = [low + max(pair) - 1 for low, *pair in zip(lowest, stride, dilation, strict=True)]
    if len(given) != len(least) or not all(
        low <= each <= high for low, each, high in zip(lowest, given, highest, strict=True)
    ):
        raise ValueError(f"{name} must be between {lowest} and {highest}, got {given}")
    return [each - low for each, low in zip(given, lowest, strict=True)]


def _convolved_shape(
    x: Shaped, weight: Shaped, stride: Any, padding: Any, dilation: Any, channels_last: bool
) -> Shape:
    old, window = spatial(x.shape, channels_last), weight.shape[2:]
    steps, gaps = per_axis(stride, len(old), "stride"), per_axis(dilation, len(old), "dilation")
    if is_same(padding):
        return images_like(x, map(ceil_divided, old, steps), channels_last, weight.shape[0])
    pairs = spatial_padding(padding, cast(Any, old), (), steps, gaps, channels_last)
    axes = zip(old, window, steps, gaps, pairs, strict=True)
    new = ((size + sum(pair) - (k - 1) * gap - 1) // step + 1 for size, k, step, gap, pair in axes)
    return images_like(x, new, channels_last, weight.shape[0])


def _transposed_shape(
    x: Shaped,
    weight: Shaped,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
    output_padding: Any,
    output_size: Any,
) -> Shape:
    old, window = spatial(x.shape, channels_last), weight.shape[2:]
    steps, gaps = per_axis(stride, len(old), "stride"), per_axis(dilation, len(old), "dilation")
    given = numbers_in(output_padding if output_size is None else output_size)
    new = given * (len(old) // len(given))
    if output_size is None and is_same(padding) and not is_known(*old, *window):
        new = [new_size() for _ in old]
    elif output_size is None:
        gaps = (1,) * len(old) if is_same(padding) else gaps
        pairs = spatial_padding(
            padding, cast(Any, old), cast(Any, window), steps, gaps, channels_last
        )
        new = [*map(operator.add, _least_sizes(old, window, steps, gaps, pairs), new)]
    return images_like(x, new, channels_last, weight.shape[1] * groups)


def _declare(name: str, precision: Precision, traits: Trait) -> Callable[..., Any]:
    return internal_op(
        name=name,
        precision=precision,
        one_dtype=True,
        traits=traits | Trait.WIDENS,
        sizes=_convolved_shape,
        backward=Trait.KEEPS_LAYOUT in traits,
    )(_convolve)


_OF_IMAGES = Trait.KEEPS_LAYOUT | Trait.SAVES_NO_RESULT
# One kernel under Paddle's three names, because only the first is on its white list.
conv2d = _declare("conv2d", Precision.HALF, _OF_IMAGES)
depthwise_conv2d = _declare("depthwise_conv2d", Precision.FOLLOW, _OF_IMAGES)
conv3d = _declare("conv3d", Precision.FOLLOW, Trait.NONE)

_transposed_op = functools.partial(
    internal_op, one_dtype=True, traits=Trait.KEEPS_DTYPE | Trait.WIDENS, sizes=_transposed_shape
)
conv2d_transpose = _transposed_op(
    name="conv2d_transpose", legacy="depthwise_conv2d_transpose", backward=True
)(_convolve_transposed)
conv3d_transpose = _transposed_op(name="conv3d_transpose")(_convolve_transposed)
