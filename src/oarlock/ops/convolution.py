"""Convolution without a bias, which Paddle adds in an op of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.errors import warn
from oarlock.core.op import Precision
from oarlock.kernels.widening import needs_widening, product
from oarlock.ops.arguments import integers
from oarlock.ops.padding_spec import per_axis, spatial_padding
from oarlock.ops.products import check_one_dtype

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
    if rank == 2 and groups == 1 and x.ndim == 4 and needs_widening(x):
        from oarlock.kernels import convolution  # It imports LLVM.

        geometry = convolution.Geometry.of(x, weight, stride, pairs, dilation)
        if convolution.wants_own_convolution(x, weight, geometry):
            result = convolution.own_convolution(x, weight, geometry)
            return result.movedim(1, -1) if channels_last else result
    if any(before != after for before, after in pairs):
        x = torch.nn.functional.pad(x, [cells for pair in reversed(pairs) for cells in pair])
        pairs = [(0, 0)] * rank
    even_padding = [before for before, _ in pairs]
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
    axes = zip(x.shape[2:], weight.shape[2:], stride, dilation, pairs, strict=True)
    least = [(size - 1) * step + (k - 1) * gap + 1 - sum(pair) for size, k, step, gap, pair in axes]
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
    if isinstance(padding, str) and padding.upper() == "SAME" and max(dilation) > 1:
        warn("as in Paddle, padding='SAME' turns dilation off; to keep it, give padding in cells")
        dilation = (1,) * rank
    pairs = spatial_padding(padding, x.shape[2:], weight.shape[2:], stride, dilation, channels_last)
    return stride, pairs, dilation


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


def _declare(name: str, precision: Precision) -> Callable[..., Any]:
    return internal_op(name=name, precision=precision, one_dtype=True)(_convolve)


# One kernel under Paddle's three names, because only the first is on its white list.
conv2d = _declare("conv2d", Precision.HALF)
depthwise_conv2d = _declare("depthwise_conv2d", Precision.FOLLOW)
conv3d = _declare("conv3d", Precision.FOLLOW)
conv2d_transpose = internal_op(
    name="conv2d_transpose", legacy="depthwise_conv2d_transpose", one_dtype=True
)(_convolve_transposed)
conv3d_transpose = internal_op(name="conv3d_transpose", one_dtype=True)(_convolve_transposed)
