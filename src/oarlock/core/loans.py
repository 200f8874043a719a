"""Memory that is only lent to a forward pass, as a fully sharded weight's is.

What would keep such a tensor for backward keeps a `Claim` instead, so the memory can go. Nothing is
ever freed under a tensor: code that keeps the tensor itself is still right, and only saves nothing.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple, Protocol

import torch

from oarlock.core.torch_private import version


class Lender(Protocol):
    def lend(self) -> torch.Tensor:
        """The values, contiguous, in memory of their own."""

    def stamp(self) -> int:
        """A number that changes whenever they do."""


class _Loan(NamedTuple):
    lender: weakref.ref[Lender]
    dtype: torch.dtype
    # For a cast of the lender's values: its version while it is still that.
    version: int | None


_loans = weakref.WeakKeyDictionary[torch.UntypedStorage, _Loan]()


def note_loan(tensor: torch.Tensor, lender: Lender, is_cast: bool = False) -> None:
    """Says that `lender` can give all of the tensor's memory again."""
    loan = _Loan(weakref.ref(lender), tensor.dtype, version(tensor) if is_cast else None)
    _loans[tensor.untyped_storage()] = loan


class Claim:
    """Stands for a view of lent memory."""

    def __init__(self, tensor: torch.Tensor, lender: Lender) -> None:
        self._lender, self._stamp, self._dtype = lender, lender.stamp(), tensor.dtype
        self._geometry = tensor.shape, tensor.stride(), tensor.storage_offset()

    def redeem(self) -> torch.Tensor:
        if self._lender.stamp() != self._stamp:
            raise changed_since_forward(self._geometry[0])
        return self._lender.lend().to(self._dtype).as_strided(*self._geometry)


def claim_on(tensor: torch.Tensor) -> Claim | None:
    """None unless the tensor's memory is lent."""
    if not _loans or tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        return None
    loan = _loans.get(tensor.untyped_storage())
    if loan is None or loan.dtype is not tensor.dtype or (lender := loan.lender()) is None:
        return None
    return Claim(tensor, lender) if loan.version in (None, version(tensor)) else None


def changed_since_forward(shape: torch.Size) -> RuntimeError:
    """PyTorch makes this check itself, except for tensors that were saved through hooks."""
    return RuntimeError(
        f"a tensor of shape {list(shape)} that backward needs has been modified by an inplace "
        "operation, such as an optimizer step, since forward"
    )
