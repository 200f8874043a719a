"""Our own convolution of images in eager mode, for CPUs on which bfloat16 beats float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu import convolution, standalone
from oarlock.backends.cpu.convolution import Axis
from oarlock.fusion.trace import Trace
from oarlock.kernels.host import multiplies_pairs
from oarlock.kernels.products import FEWEST_PRODUCTS, can_run_tuned

_CHANNELS_FIRST = (0, 1, 2, 3)


class Geometry(NamedTuple):
    """`is_last` says whether results have their channels last in memory, as PyTorch's would."""

    axes: tuple[Axis, ...]
    is_last: bool

    @classmethod
    def of(
        cls,
        x: torch.Tensor,
        weight: torch.Tensor,
        stride: Sequence[int],
        padding: Sequence[tuple[int, int]],
        dilation: Sequence[int],
    ) -> Geometry:
        sizes = zip(x.shape[2:], weight.shape[2:], stride, dilation, padding, strict=True)
        axes = tuple(Axis(*each, *pair) for *each, pair in sizes)  # type: ignore[call-arg]
        return cls(axes, any(each.stride(1) < each.stride(3) for each in (x, weight)))


def wants_own_convolution(x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> bool:
    """Whether `own_convolution` takes these operands, and is the faster way."""
    down, across = geometry.axes
    return (
        multiplies_pairs(x.dtype)
        and x.size(1) == weight.size(1)
        and convolution.can_convolve(geometry.axes)
        and len(x) * down.windows * across.windows * weight.numel() >= FEWEST_PRODUCTS
        and can_run_tuned(x, weight)
    )


def own_convolution(x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """[n, in, height, width] by [out, in, down, across], summed in float32 and rounded once."""
    return _Convolution.apply(x, weight, geometry)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        # Autograd forbids writing to a result that it knows to be a view.
        return standalone.run(_trace_forward, (x, weight), geometry)[0].detach()

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        operands, wanted = (*seeds, *ctx.saved_tensors), ctx.needs_input_grad[:2]
        if torch.is_grad_enabled():
            found = iter(_differentiable_gradients(operands, ctx.geometry, wanted))
        else:
            found = iter(standalone.run(_trace_backward, operands, ctx.geometry, wanted))
        return *(next(found) if each else None for each in wanted), None


def _trace_forward(t: Trace, x: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> Any:
    images = convolution.convolved(t, x.movedim(1, -1), weight, geometry.axes)
    return [_laid_out(t, images, geometry)]


def _trace_backward(
    t: Trace,
    seed: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    geometry: Geometry,
    wanted: tuple[bool, bool],
) -> list[torch.Tensor]:
    operands = t, t.contiguous(seed.movedim(1, -1)), x.movedim(1, -1), weight, geometry.axes
    of_x = [_laid_out(t, convolution.image_gradient(*operands), geometry)] if wanted[0] else []
    return [*of_x, convolution.weight_gradient(*operands)] if wanted[1] else of_x


def _laid_out(t: Trace, images: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    images = images.movedim(-1, 1)
    return images if geometry.is_last else t.copy(images, _CHANNELS_FIRST)


def _differentiable_gradients(
    operands: Sequence[torch.Tensor], geometry: Geometry, wanted: tuple[bool, bool]
) -> list[torch.Tensor]:
    """For a second derivative, which PyTorch's float32 kernel has."""
    seed, x, weight = (each.float() for each in operands)
    _, _, stride, dilation, before, after = zip(*geometry.axes, strict=True)
    padded = torch.nn.functional.pad(x, (before[1], after[1], before[0], after[0]))
    result = torch.conv2d(padded, weight, None, stride, 0, dilation)
    inputs = [each for each, is_wanted in zip((x, weight), wanted, strict=True) if is_wanted]
    found = torch.autograd.grad(result, inputs, seed, create_graph=True)
    return [each.to(operands[0].dtype) for each in found]
