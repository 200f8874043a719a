"""Runs PyTorch's float32 kernels on half operands, where its half kernels will not do.

On a CPU that is every product and convolution. Without half arithmetic those kernels are many times
slower, and with it they read outside their operands at some shapes. Others add up in half.

The operands are widened, PyTorch's float32 kernel runs, and the result is rounded once. Backward
does the same. Between the two, nothing stays wide: what autograd saved is swapped for its half
original, and widened again when it is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.loans import Claim, changed_since_forward, claim_on
from oarlock.core.torch_private import version


def needs_widening(x: torch.Tensor) -> bool:
    return x.dtype in HALF_TYPES and x.is_cpu


def product(kernel: Callable[..., torch.Tensor], *operands: Any) -> torch.Tensor:
    """`kernel(*operands)`, widened if the first operand needs that."""
    return widened(kernel, *operands) if needs_widening(operands[0]) else kernel(*operands)


def widened(
    kernel: Callable[..., torch.Tensor],
    *operands: Any,
    stays_wide: Callable[[torch.Tensor], bool] = lambda saved: False,
) -> torch.Tensor:
    """`kernel(*operands)` in float32, rounded to the half type of the first operand.

    `stays_wide` picks out the statistics that the kernel saves and that rounding would spoil.
    """
    half = operands[0].dtype
    is_half = [isinstance(each, torch.Tensor) and each.dtype is half for each in operands]
    wide = [each.float() if cast else each for each, cast in zip(operands, is_half, strict=True)]
    if not torch.is_grad_enabled():
        return kernel(*wide).to(half)

    saved: list[_Saved] = []

    def save(tensor: torch.Tensor) -> _Saved:
        saved.append(_Saved(tensor))
        return saved[-1]

    with torch.autograd.graph.saved_tensors_hooks(save, _Saved.restore):
        wide_result = kernel(*wide)
    result = wide_result.to(half)

    copies = [pair for *pair, cast in zip(wide, operands, is_half, strict=True) if cast]
    copies.append([wide_result, result])
    originals = {_memory(copy): original for copy, original in copies if _fills_memory(copy)}
    # The graph keeps `save` alive, so the list is emptied: backward must be able to free each.
    while saved:
        each = saved.pop()
        if (original := originals.get(_memory(each.tensor))) is not None:
            each.replace_with(original)
        elif each.tensor.dtype is torch.float32 and not stays_wide(each.tensor):
            each.round_to(half)
        each.give_back_if_lent()
    return result


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _fills_memory(tensor: torch.Tensor) -> bool:
    return 0 < tensor.nbytes == tensor.untyped_storage().nbytes()


class _Saved:
    """A tensor that autograd saved, in whichever form is smallest."""

    __slots__ = ("claim", "geometry", "is_narrowed", "tensor", "version")

    def __init__(self, tensor: torch.Tensor) -> None:
        self.geometry: tuple[Any, ...] | None = None
        self.claim: Claim | None = None
        self._hold(tensor, is_narrowed=False)

    def replace_with(self, original: torch.Tensor) -> None:
        """The tensor is a view of `original.float()`, and will be made as one again."""
        self.geometry = (self.tensor.shape, self.tensor.stride(), self.tensor.storage_offset())
        self._hold(original, is_narrowed=True)

    def round_to(self, half: torch.dtype) -> None:
        self._hold(self.tensor.to(half), is_narrowed=True)

    def give_back_if_lent(self) -> None:
        if (claim := claim_on(self.tensor)) is not None:
            self.claim = claim
            del self.tensor

    def restore(self) -> torch.Tensor:
        if self.claim is None and version(self.tensor) != self.version:
            raise changed_since_forward(self.tensor.shape)
        tensor = self.tensor if self.claim is None else self.claim.redeem()
        tensor = tensor.float() if self.is_narrowed else tensor
        return tensor if self.geometry is None else tensor.as_strided(*self.geometry)

    def _hold(self, tensor: torch.Tensor, is_narrowed: bool) -> None:
        self.tensor, self.version, self.is_narrowed = tensor.detach(), version(tensor), is_narrowed
