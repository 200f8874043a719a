"""Ops that check, as a program runs: assertions, and those behind `amp.debugging`."""

from __future__ import annotations

import torch

from oarlock.core.declare import internal_op
from oarlock.core.numerics import DebugMode, Numerics, report
from oarlock.core.op import Effect, Precision
from oarlock.ops.sizing import like_first

_ERRORS = {
    each.__name__: each
    for each in (AssertionError, IndexError, OverflowError, ValueError, ZeroDivisionError)
}


@internal_op(precision=Precision.EXEMPT, effect=Effect.REPORTS, stated=lambda condition: [])
def require(condition: torch.Tensor, error: str, message: str) -> None:
    """Raises the built-in `error`, unless all of `condition` holds."""
    if not condition.all():
        raise _ERRORS[error](message)


@internal_op(precision=Precision.EXEMPT, effect=Effect.REPORTS, sizes=lambda x: (3,))
def check_numerics(
    x: torch.Tensor, op_type: str, var_name: str, debug_mode: int, whereabouts: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """Reports `x`. Gives its counts of NaN, inf and zero, and its max, min and mean."""
    report(x, op_type, var_name, whereabouts, DebugMode(debug_mode))
    found = Numerics.of(torch.empty(0) if x.is_meta else x)
    return (
        torch.tensor(found[1:4], dtype=torch.int64, device=x.device),
        torch.tensor(found[4:], dtype=torch.float32, device=x.device),
    )


@internal_op(precision=Precision.EXEMPT, effect=Effect.VIEW, sizes=like_first)
def check_gradient(x: torch.Tensor, op_type: str, var_name: str, whereabouts: str) -> torch.Tensor:
    """A view of `x`, whose backward raises for a gradient that is not finite."""

    def check(gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            report(gradient, op_type, var_name, whereabouts, DebugMode.CHECK_NAN_INF_AND_ABORT)

    view = x.view_as(x)
    if view.grad_fn is not None:
        view.register_hook(check)
    return view
