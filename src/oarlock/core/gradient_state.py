"""The part of a tensor that keeps its gradient: whether it has one, and in what dtype."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

import torch

from oarlock.core import dtypes
from oarlock.core.gradient_hooks import (
    GUARD,
    UNTOUCHED_ZEROS,
    GradientGuard,
    GradientStamp,
    require_grad,
)
from oarlock.core.interception import intercepted
from oarlock.core.joint_results import note_watched
from oarlock.core.row_major import settled

if TYPE_CHECKING:
    from oarlock.core.tensor import Tensor


class GradientState:
    """A base of `Tensor`. The gradient is `_data.grad`, where PyTorch's engine adds to it."""

    _data: torch.Tensor
    # A cleared gradient is dropped and made again on demand, which saves two passes over it.
    _grad_is_zero = False
    _grad_handle: weakref.ref[Tensor] | None = None
    _times_cleared = 0
    _master_grad = False
    # What `_data` was before `stop_gradient=True` cut it from the graph, in case that is undone.
    _stopped: torch.Tensor | None = None

    @property
    def stop_gradient(self) -> bool:
        """Whether backward stops here. Integer tensors always stop it."""
        return not self._data.requires_grad

    @stop_gradient.setter
    @intercepted("set_stop_gradient")
    def stop_gradient(self, stop: bool) -> None:
        data = settled(self._data)
        if not data.is_leaf:
            if stop:
                self._data, self._stopped = data.detach(), data
        elif not stop and self._stopped is not None and self._stopped.is_set_to(data):
            self._data, self._stopped = self._stopped, None
        elif data.is_floating_point() or data.is_complex():
            require_grad(data, not stop)

    @property
    def is_leaf(self) -> bool:
        """Whether autograd knows of no op that made it."""
        return self._data.is_leaf

    @intercepted("clear_gradient")
    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Sets the gradient, if there is one, to zero or else to None. A sparse one is dropped."""
        data = self._data
        grad = data.grad if data.is_leaf or data.retains_grad else None
        self._times_cleared += 1
        # A dense zero would cost a whole table, and make every later gradient dense.
        if grad is not None and grad.is_sparse:
            set_to_zero = False
        self._grad_is_zero = set_to_zero and (grad is not None or self._grad_is_zero)
        if grad is None:
            return
        if set_to_zero and self._held_gradient() is not None:
            grad.detach().zero_()
        data.grad = None
        if grad.dtype is not data.dtype and not self._master_grad:
            data.grad_dtype = data.dtype

    clear_grad = clear_gradient

    @intercepted("retain_grads()")
    def retain_grads(self) -> None:
        """Makes backward fill `grad`, although this tensor is not a leaf."""
        if not self.stop_gradient:
            note_watched(self._data)
            self._data.retain_grad()

    def _gradient(self) -> torch.Tensor | None:
        data = self._data
        if not (data.is_leaf or data.retains_grad):
            return None
        if data.grad is None and self._grad_is_zero:
            data.grad = torch.zeros_like(data, dtype=data.grad_dtype if data.is_leaf else None)
            vars(data.grad)[UNTOUCHED_ZEROS] = True
        return data.grad

    @intercepted("gradient_stamp")
    def _gradient_stamp(self) -> GradientStamp:
        return GradientStamp(
            self._times_cleared, vars(self._data).get(GUARD, GradientGuard).arrivals
        )

    def _note_arrival(self) -> None:
        """Counts a gradient that did not come through autograd."""
        vars(self._data)[GUARD].arrivals += 1
        if self._data.grad is not None:
            vars(self._data.grad).pop(UNTOUCHED_ZEROS, None)

    def _held_gradient(self) -> Tensor | None:
        """The Tensor that `grad` last gave out, if the user still has it and it is current."""
        handle = None if self._grad_handle is None else self._grad_handle()
        return handle if handle is not None and handle._data is self._data.grad else None

    @intercepted("store_gradient")
    def _store_gradient(self, gradient: Tensor) -> None:
        """Replaces the gradient. A half leaf may take a float32 one, until it is cleared."""
        data, grad = self._data, gradient._data
        if data.is_leaf:
            if self._master_grad:
                grad = grad.to(dtypes.wide_type(data.dtype))
            data.grad = None
            data.grad_dtype = grad.dtype
        else:
            data.retain_grad()
        data.grad = grad

    @intercepted("widen_gradients")
    def _widen_gradients(self) -> None:
        """Has a half leaf accumulate its gradient in float32 from now on."""
        if not self._master_grad and self._data.dtype in dtypes.HALF_TYPES and self.is_leaf:
            self._master_grad = True
            self._replace_data(self._data)

    def _replace_data(self, data: torch.Tensor) -> None:
        """Gives a leaf new memory, of any dtype or device. Its hooks and gradient follow."""
        leaf, grad, data = settled(self._data), self._data.grad, settled(data)
        leaf.grad = None
        if leaf.requires_grad and not (data.is_floating_point() or data.is_complex()):
            leaf.requires_grad_(False)
            grad, self._grad_is_zero = None, False
        if leaf.is_meta == data.is_meta:
            if leaf.requires_grad and leaf.shape != data.shape:
                # Only a change of dtype makes PyTorch forget the shape that a live graph recorded.
                leaf.data = leaf.new_empty(0, dtype=torch.complex128)
            leaf.data = data.detach()
        else:
            self._data = leaf = require_grad(data.detach(), leaf.requires_grad)
        if leaf.is_floating_point():
            leaf.grad_dtype = dtypes.wide_type(leaf.dtype) if self._master_grad else leaf.dtype
        if grad is not None and grad.shape == leaf.shape:
            leaf.grad = grad.to(leaf.device, leaf.grad_dtype)
