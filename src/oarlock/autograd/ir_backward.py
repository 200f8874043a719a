"""`paddle.autograd.ir_backward`: gradients in a static graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.compiler.autodiff import differentiate
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import active_mode
from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.ir.operation import Role

__all__ = ["grad"]


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Iterable[Tensor] | None = None,
) -> list[Any]:
    """Records the gradient of the summed `outputs` for each of `inputs`. Seeds default to ones.

    An input that is stopped or unused gives None, as in Paddle. The graph is always kept, and the
    results can always be differentiated again.
    """
    if not only_inputs:
        raise NotImplementedError("only_inputs=False is not supported")
    roots, leaves = _values("outputs", outputs), _values("inputs", inputs)
    seeds = _listed(grad_outputs) or [None] * len(roots)
    if not roots or len(seeds) != len(roots):
        raise ValueError(f"there are {len(roots)} outputs and {len(seeds)} grad_outputs")
    mode = active_mode()
    recorder = mode if isinstance(mode, Recorder) else Recorder(roots[0].program)
    role = Role.GRADIENT if recorder.role is Role.FORWARD else recorder.role
    with recorder.within(roots[0], role=role):
        return differentiate(recorder, roots, leaves, seeds, _values("no_grad_vars", no_grad_vars))


def _listed(given: Any) -> list[Any]:
    return [] if given is None else [given] if isinstance(given, Tensor) else list(given)


def _values(name: str, given: Any) -> list[Value]:
    values = _listed(given)
    # A capture adopts eager tensors.
    kind = Value if active_mode().intercept is None else Tensor
    for each in values:
        if not isinstance(each, kind):
            raise TypeError(f"{name} must be values of a static graph, got {type(each).__name__}")
    return values
