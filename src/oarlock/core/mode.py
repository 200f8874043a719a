"""Modes: what an op call, and the few things around one, mean.

`Mode` itself is eager execution, and a recorder overrides it. Layers, optimizers and the scaler
call these methods, so they never ask which mode is active.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch

from oarlock.core.eager import run_kernel
from oarlock.core.op import Op
from oarlock.core.parameter import Parameter
from oarlock.core.storage_scale import with_scale_of
from oarlock.core.tensor import Tensor

_Kept = TypeVar("_Kept")


class Mode:
    """Eager execution. `apply(op, args)` runs an op, and the methods do what is not one."""

    # Whether ops run later, so that no tensor has a value yet.
    is_recording = False
    # Whether a parameter has a `.grad`, which lasts until it is cleared.
    keeps_gradients = True
    # See `interception`.
    intercept: Callable[..., Any] | None = None
    # If it can record again: what else the recording depends on, each true while it holds.
    conditions: list[tuple[str, Callable[[], bool]]] | None = None

    apply: Callable[[Op, Sequence[Any]], Any] = staticmethod(run_kernel)

    def resuming(self, tensor: Tensor, startup: Any = None) -> AbstractContextManager[list[Any]]:
        """A block of training ops for the computation that `tensor` belongs to.

        It gives a list, which afterwards holds the operations that were recorded.
        """
        return nullcontext([])

    def callee(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """What to call in place of a user's function, such as a layer's `forward` or a hook."""
        return function

    # Data from the host

    def constant(self, tensor: Tensor) -> Tensor:
        """A tensor with the fixed contents of an eager one."""
        return tensor

    def reading(self, name: str, read: Callable[[], Tensor]) -> Tensor:
        """A tensor whose contents are `read()` afresh each time that the computation runs."""
        return read()

    def observe(self, callback: Callable[..., None], *tensors: Tensor) -> None:
        """Calls `callback(*tensors)` once they have values, each time the computation runs."""
        callback(*tensors)

    def frozen(self, what: str, advice: str = "") -> None:
        """Announces Python work, such as "reading the rate", that a recording would not repeat."""

    def working_copy(self, bookkeeping: _Kept) -> _Kept:
        """What to use in place of a Python object that remembers tensors between calls."""
        return bookkeeping

    # State, which lasts from one run to the next

    def setup(self, owner: Tensor | None = None) -> AbstractContextManager[object]:
        """A block that makes or converts state (`owner`'s, if given), and so runs only once."""
        return nullcontext()

    def state(self, initial: Tensor, name: str | None = None) -> Tensor:
        """State that starts as `initial`."""
        if name is not None:
            initial.name = name
        return initial

    def parameter(self, initial: Tensor, name: str, **options: Any) -> Parameter:
        """State that an optimizer trains."""
        return Parameter(initial, name=name, **options)

    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        """Gives `tensor` new values of its shape, unseen by autograd."""
        with torch.no_grad():
            with_scale_of(values._data, tensor._data.copy_(values._data))
        if isinstance(tensor, Parameter):
            tensor._keep_precision_of(values._data)

    def convert(self, tensor: Tensor, converted: Tensor) -> None:
        """Makes the leaf `tensor` hold `converted`, of another dtype or place."""
        tensor._replace_data(converted._data)

    # Gradients

    def all_parameters(self) -> Sequence[Tensor] | None:
        """What an optimizer trains if it is given no parameters. None if nothing keeps a list."""
        return None

    def gradients(
        self, loss: Tensor, parameters: Sequence[Tensor], blocked: Sequence[Tensor] = ()
    ) -> list[Tensor | None]:
        """The gradients for a step on `loss`: here, those that `backward` left."""
        return [each.grad for each in parameters]

    def awaits_scaling(self, loss: Tensor, scale: Tensor | None) -> bool:
        """Whether `gradients` would differentiate a loss that `scale` has not multiplied."""
        return False


EAGER = Mode()
