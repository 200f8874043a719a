"""Matrix products, as library calls that write straight into planned buffers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch

from oarlock.backends.triton import library
from oarlock.backends.triton.recipes.registry import recipe
from oarlock.fusion.recipes.products import as_rows, require_one_dtype
from oarlock.fusion.recipes.registry import require, traced
from oarlock.fusion.terms import FLOATS, read
from oarlock.fusion.trace import Trace
from oarlock.kernels.widening import needs_widening

_F32 = torch.float32


def multiply(
    t: Trace,
    out: torch.Tensor,
    left: torch.Tensor,
    right: torch.Tensor,
    addend: torch.Tensor | None = None,
) -> torch.Tensor:
    """`out = left @ right + addend`, rounded once, for matrices or one stack of them.

    `addend` is a bias, which the library adds in its epilogue, or `out` itself. For half operands
    `out` may be float32.
    """
    require(left.dtype is right.dtype and left.dtype in FLOATS)
    operands = out, _as_matrices(t, left), _as_matrices(t, right)
    if addend is out:
        library.call(t, product_onto, *operands, changes=[out])
    else:
        bias = None if addend is None else t.contiguous(addend)
        library.call(t, product_into, *operands, bias, fills=[out])
    return out


def _as_matrices(t: Trace, x: torch.Tensor) -> torch.Tensor:
    """By rows or by columns. The library would copy any other layout, in a launch of its own."""
    (rows, columns), (down, along) = x.shape[-2:], x.stride()[-2:]
    is_plain = (along == 1 and down >= columns) or (down == 1 and along >= rows)
    return x if is_plain else t.contiguous(x)


def product_into(
    out: torch.Tensor, left: torch.Tensor, right: torch.Tensor, addend: torch.Tensor | None
) -> None:
    if needs_widening(left) or (out.dtype is not left.dtype and not _has_wide(left, adds=False)):
        sums = left.float() @ right.float()
        out.copy_(sums if addend is None else sums + addend)
    elif out.dtype is left.dtype and addend is None:
        (torch.mm if out.ndim == 2 else torch.bmm)(left, right, out=out)
    elif out.dtype is left.dtype:
        torch.addmm(addend, left, right, out=out)  # type: ignore[arg-type]
    elif addend is None:
        torch.mm(left, right, _F32, out=out)
    elif _has_wide(left, adds=True):
        torch.addmm(addend, left, right, _F32, out=out)
    else:
        out.add_(torch.mm(left, right, _F32))


def product_onto(out: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> None:
    product_into(out, left, right, out)


def _has_wide(x: torch.Tensor, adds: bool) -> bool:
    return _takes_wide_results(x.device, x.dtype, adds)


@functools.cache
def _takes_wide_results(device: torch.device, half: torch.dtype, adds: bool) -> bool:
    """Not every device has these, and some releases of PyTorch refuse a float32 addend."""
    x = torch.zeros(8, 8, dtype=half, device=device)
    out = x.float()
    try:
        torch.addmm(out, x, x, _F32, out=out) if adds else torch.mm(x, x, _F32, out=out)
    except RuntimeError:
        return False
    return True


def traced_product(
    t: Trace, left: torch.Tensor, right: torch.Tensor, depth_axes: int, flips: int
) -> torch.Tensor:
    """`Backend.product`."""
    require(not flips)
    batch_axes = right.ndim - depth_axes - 1
    stack = [math.prod(right.shape[:batch_axes])] * bool(batch_axes)
    depth, columns = math.prod(left.shape[-depth_axes:]), right.size(-1)
    result = t.empty([*left.shape[:-depth_axes], columns], left.dtype)
    operands = t.reshape(left, [*stack, -1, depth]), t.reshape(right, [*stack, depth, columns])
    multiply(t, result.view(*stack, -1, columns), *operands)
    return result


@recipe("linear")
def _linear(
    t: Trace, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    require_one_dtype(x, weight, bias)
    require(x.ndim and weight.ndim == 2 and x.size(-1) == len(weight))
    require(bias is None or bias.shape == weight.shape[1:])
    result = t.empty([*x.shape[:-1], weight.size(1)], x.dtype)
    multiply(t, as_rows(t, result), as_rows(t, x), weight, bias)
    return result


@recipe("linear_backward")
def _linear_backward(
    t: Trace,
    grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    wanted: Sequence[str],
    is_transposed: bool = False,
) -> list[torch.Tensor]:
    require_one_dtype(grad, x, weight)
    require(x.ndim > 1 and grad.shape[:-1] == x.shape[:-1])

    def of_weight() -> torch.Tensor:
        left, right = (grad, x) if is_transposed else (x, grad)
        return t.product(as_rows(t, left).mT, as_rows(t, right))

    gradients = {
        "x": lambda: _linear(t, grad, weight if is_transposed else weight.mT, None),
        "weight": of_weight,
        "bias": lambda: t.evaluate(read(grad).column_sums(), x.dtype),
    }
    return traced(gradients, wanted)
