"""An eager backward pass, on PyTorch's engine."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import torch

from oarlock.core import dtypes, heap
from oarlock.core.errors import warn
from oarlock.core.gradient_hooks import UNTOUCHED_ZEROS
from oarlock.core.gradient_sums import wide_sums
from oarlock.core.interception import intercepted
from oarlock.core.torch_private import accumulate_gradients

if TYPE_CHECKING:
    from oarlock.core.tensor import Tensor


@intercepted("backward")
def run_backward(
    roots: Sequence[Tensor], seeds: Sequence[Tensor | None], retain_graph: bool
) -> None:
    """One backward pass from all of `roots`, into the leaves' gradients."""
    outputs, gradients = [], []
    for root, seed in zip(roots, seeds, strict=True):
        if root.stop_gradient:
            warn("backward() did nothing for a tensor that has stop_gradient=True")
        else:
            outputs.append(root._data)
            gradients.append(root._seed(seed))
    if not outputs:
        return
    heap.keep_freed_memory()
    sums = wide_sums(outputs, gradients)
    for leaf in sums.leaves():
        if leaf.dtype in dtypes.HALF_TYPES and leaf.grad is not None:
            _widen_held_gradient(leaf)
    with explained_backward(), on_this_thread(), torch.no_grad(), sums as starts:
        accumulate_gradients(outputs, starts, bool(retain_graph))


def _widen_held_gradient(leaf: torch.Tensor) -> None:
    """Makes a half gradient float32 before a second is added to it. Clearing it undoes that."""
    grad = leaf.grad
    assert grad is not None
    if vars(grad).pop(UNTOUCHED_ZEROS, False) or grad.dtype not in dtypes.HALF_TYPES:
        return
    leaf.grad = None
    # The same object, since the user may hold it.
    grad.data = grad.data.float()
    leaf.grad_dtype, leaf.grad = grad.dtype, grad


def on_this_thread() -> AbstractContextManager[None]:
    """PyTorch would run a GPU's backward on a thread of its own. There a hook or a `PyLayer`
    would not see the caller's `auto_cast`, and could race with those of the CPU's tensors."""
    return torch.autograd.set_multithreading_enabled(False)


class explained_backward:
    """Adds the likely cause, in Oarlock's terms, to an error from PyTorch's engine."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RuntimeError) and "modified by an inplace operation" in str(error):
            error.add_note(
                "A tensor that backward needs was changed after the forward pass used it: by an "
                "in-place op, an indexed assignment, set_value or an optimizer step. "
                "Change a clone() of it, or call backward first."
            )


def skip_graph_dump(path: str | None) -> None:
    """Paddle would draw its engine's nodes there, which changes no gradient."""
    if path:
        warn(f"no picture of the backward graph is written to {path!r}")
