"""Shows every op's results and gradients to some inspectors, at no cost while there are none.

Eager mode's `apply` is swapped for one that does so. A program that is planned meanwhile gets an
`INSPECT` op after each of its own, so whatever keeps plans must key them on `is_inspecting()`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from oarlock.core.eager import unwrapped
from oarlock.core.errors import user_line
from oarlock.core.gradient_taps import GradientTaps
from oarlock.core.mode import EAGER
from oarlock.core.op import Effect, Op, Precision, tensors_in
from oarlock.core.running_layer import running_layer_name


@dataclass(frozen=True)
class Sighting:
    """Which tensor an inspector is shown. `op` is the forward op, even for one of its gradients."""

    op: Op
    is_gradient: bool
    tensor: str
    layer: str | None
    location: str
    # True for one of each call's tensors, so that calls can be counted.
    is_first: bool = True

    @property
    def op_name(self) -> str:
        return f"{self.op.name}_grad" if self.is_gradient else self.op.name


Inspector = Callable[[Sighting, torch.Tensor], None]

_inspectors: dict[str, Inspector] = {}


def is_inspecting() -> bool:
    return bool(_inspectors)


def set_inspector(role: str, inspector: Inspector | None) -> Inspector | None:
    """There is at most one in each role. Returns the one that it replaced."""
    replaced = _inspectors.pop(role, None)
    if inspector is not None:
        _inspectors[role] = inspector
    if _inspectors:
        vars(EAGER)["apply"] = _run_inspected
    else:
        vars(EAGER).pop("apply", None)
    return replaced


def _show(sighting: Sighting, tensor: torch.Tensor) -> None:
    for inspector in list(_inspectors.values()):
        inspector(sighting, tensor.detach())


def _run_inspected(op: Op, args: Sequence[Any]) -> Any:
    named = zip(op.parameters, unwrapped(args), strict=True)
    operands = [(name, each) for name, arg in named for each in tensors_in(arg)]
    taps = GradientTaps([each for _, each in operands])
    result = type(EAGER).apply(op, args)

    made = [("out", each) for each in tensors_in(unwrapped([result]))]
    written = [(name, each) for name, each in operands if name in op.writes]
    made = [pair for pair in made if not any(pair[1] is each for _, each in written)] + written
    call = Sighting(op, False, "", running_layer_name(), user_line())
    heard: list[int] = []

    def show_gradient(position: int, gradient: torch.Tensor) -> None:
        name, is_first = f"{operands[position][0]}@GRAD", not heard
        heard.append(position)
        _show(replace(call, is_gradient=True, tensor=name, is_first=is_first), gradient)

    taps.attach([each for _, each in made], show_gradient)
    for index, (name, tensor) in enumerate(made):
        _show(replace(call, tensor=name, is_first=index == 0), tensor)
    return result


def _inspect(x: torch.Tensor, sighting: Sighting) -> torch.Tensor:
    _show(sighting, x)
    return torch.empty(0, dtype=torch.bool, device=x.device)


# Only a plan holds it, never a program that could be saved, so it is in no registry.
INSPECT = Op(
    "inspect",
    _inspect,
    ("x", "sighting"),
    precision=Precision.EXEMPT,
    effect=Effect.REPORTS,
    dialect="builtin",
)
