"""What watches the gradients that reach a tensor."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from oarlock.core.torch_private import is_view


class TensorHookRemoveHelper:
    """What `register_hook` returns."""

    def __init__(self, handle: RemovableHandle) -> None:
        self._handle: RemovableHandle | None = handle

    def remove(self) -> bool:
        """Removes the hook, and says whether it was still there."""
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.remove()
        return handle is not None


def require_grad(leaf: torch.Tensor, required: bool) -> torch.Tensor:
    leaf.requires_grad_(required)
    if required and GUARD not in vars(leaf):
        vars(leaf)[GUARD] = GradientGuard()
        leaf.register_hook(vars(leaf)[GUARD].receive)
    return leaf


GUARD = "oarlock_gradient_guard"
# Marks the zeros that stand for a cleared gradient, until backward first adds to them.
UNTOUCHED_ZEROS = "oarlock_untouched_zeros"


class GradientGuard:
    """Sees each gradient on its way into a leaf."""

    arrivals = 0

    def receive(self, grad: torch.Tensor | None) -> torch.Tensor | None:
        """PyTorch adopts a view, or a sparse tensor's parts, without a copy. So in `a.view(s) +
        b.view(s)` two leaves would share one gradient, and unscaling would change it twice."""
        self.arrivals += 1
        return grad.clone() if grad is not None and (grad.is_sparse or is_view(grad)) else None


class GradientStamp(NamedTuple):
    """Changes whenever a leaf's gradient is cleared, replaced or added to."""

    times_cleared: int
    arrivals: int
