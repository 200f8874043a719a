"""Our own convolution of images in eager mode, where it beats PyTorch's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu import convolution, depthwise, standalone
from oarlock.fusion.geometry import Axis
from oarlock.fusion.terms import FLOATS, read_sum
from oarlock.fusion.trace import Trace
from oarlock.kernels import host
from oarlock.kernels.products import FEWEST_PRODUCTS, can_run_tuned
from oarlock.kernels.rerunning import rerun_gradients

_CHANNELS_FIRST = (0, 1, 2, 3)
_FEWEST_DEPTHWISE_PRODUCTS = 1 << 16


class Geometry(NamedTuple):
    """`is_last` says whether the input has its channels last in memory.

    Results have, since the next convolution wants them so, unless it `mixes_planes`.
    """

    axes: tuple[Axis, ...]
    groups: int
    is_last: bool

    @property
    def mixes_planes(self) -> bool:
        """Whether it is a matrix times each image's planes, which needs no change of layout."""
        is_pointwise = all(each.is_tiled and each.window == 1 for each in self.axes)
        return is_pointwise and self.groups == 1 and not self.is_last

    @classmethod
    def of(
        cls,
        x: torch.Tensor,
        weight: torch.Tensor,
        stride: Sequence[int],
        padding: Sequence[tuple[int, int]],
        dilation: Sequence[int],
        groups: int,
    ) -> Geometry:
        sizes = zip(x.shape[2:], weight.shape[2:], stride, dilation, padding, strict=True)
        axes = tuple(Axis._make((*each, *pair)) for *each, pair in sizes)
        return cls(axes, groups, x.stride(1) < x.stride(3))


def wants_own_convolution(x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> bool:
    """Whether `own_convolution` takes these operands, and is the faster way."""
    (down, across), groups = geometry.axes, geometry.groups
    if x.size(1) != weight.size(1) * groups or len(weight) % groups or x.dtype not in FLOATS:
        return False
    # A new size must be traced, which only a training step's repeats are sure to repay.
    is_training = torch.is_grad_enabled() and weight.requires_grad
    if depthwise.is_depthwise(x.size(1), weight, geometry.axes):
        is_faster, fewest = is_training, _FEWEST_DEPTHWISE_PRODUCTS
    else:
        is_level = is_training and (x.dtype is not torch.float32 or host.is_amd())
        is_faster, fewest = is_level or host.multiplies_pairs(x.dtype), FEWEST_PRODUCTS
    products = len(x) * max(down.windows, 0) * max(across.windows, 0) * weight.numel()
    return is_faster and products >= fewest and can_run_tuned(x, weight)


def own_convolution(x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """[n, in, height, width] by [out, in, down, across], summed in float32 and rounded once."""
    return _Convolution.apply(x, weight, geometry)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        # Autograd forbids writing to a result that it knows to be a view.
        return standalone.run(_trace_forward, x, weight, geometry)[0].detach()

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        operands, wanted = ctx.saved_tensors, ctx.needs_input_grad[:2]
        if torch.is_grad_enabled():  # For a second derivative, which PyTorch's float32 kernel has.
            return *rerun_gradients(functools.partial(_plain, ctx.geometry), operands, seed), None
        found = iter(standalone.run(_trace_backward, seed, *operands, ctx.geometry, wanted))
        return *(next(found) if each else None for each in wanted), None


def _trace_forward(t: Trace, x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> Any:
    if geometry.mixes_planes:
        return [_mixed(t, weight[..., 0, 0], x)]
    images = convolution.convolved(t, x.movedim(1, -1), weight, geometry.axes)
    return [images.movedim(-1, 1)]


def _trace_backward(
    t: Trace,
    seed: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    geometry: Geometry,
    wanted: tuple[bool, bool],
) -> list[torch.Tensor]:
    def of_x() -> torch.Tensor:
        if geometry.mixes_planes:
            return _mixed(t, weight[..., 0, 0].T, seed)
        cells = t.contiguous(seed.movedim(1, -1))
        images = convolution.image_gradient(t, cells, weight, geometry.axes, geometry.groups)
        images = images.movedim(-1, 1)
        return images if geometry.is_last else t.copy(images, _CHANNELS_FIRST)

    def of_weight() -> torch.Tensor:
        # Each image's share is added up afterwards, so it must be small beside the image.
        if geometry.mixes_planes and x.shape[2:].numel() >= min(weight.shape[:2]):
            shares = t.product(_planes(t, seed), _planes(t, x).mT)
            return t.evaluate(read_sum(shares, 0), weight.dtype).view(weight.shape)
        cells = (each.movedim(1, -1) for each in (seed, x))
        return convolution.weight_gradient(t, *cells, weight, geometry.axes)  # type: ignore[call-arg,arg-type]

    return [each() for each, is_wanted in zip((of_x, of_weight), wanted, strict=True) if is_wanted]


def _planes(t: Trace, x: torch.Tensor) -> torch.Tensor:
    return t.contiguous(x).flatten(2)


def _mixed(t: Trace, matrix: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    sums = t.product(t.contiguous(matrix).expand(len(x), -1, -1), _planes(t, x))
    return t.rounded(sums, x.dtype).unflatten(2, x.shape[2:])


def _plain(geometry: Geometry, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    _, _, stride, dilation, before, after = zip(*geometry.axes, strict=True)
    padded = torch.nn.functional.pad(x.float(), (before[1], after[1], before[0], after[0]))
    sums = torch.conv2d(padded, weight.float(), None, stride, 0, dilation, geometry.groups)
    return sums.to(x.dtype)
