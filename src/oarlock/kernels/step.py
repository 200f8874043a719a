"""What the optimizer's second pass is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from oarlock.kernels.rules import Rule


class Target(NamedTuple):
    """One parameter and its state. Slots and counters have the type that arithmetic is done in."""

    position: int  # Among the step's factors.
    weight: torch.Tensor
    grad: torch.Tensor
    master: torch.Tensor | None
    slots: Sequence[torch.Tensor]
    counters: Sequence[torch.Tensor]
    settings: Sequence[float]  # The fields of `rules.Settings`.


class Step(NamedTuple):
    """What all parameters share. Whatever changes between steps is a tensor.

    A gradient is multiplied by `kept_factors[position]` and written back. It is then multiplied by
    `passing_factors[position]` for this update alone. If `skip` is true, nothing changes.
    """

    rule: Rule
    hyper: Sequence[float | torch.Tensor]
    rate: torch.Tensor
    kept_factors: torch.Tensor | None = None
    passing_factors: torch.Tensor | None = None
    skip: torch.Tensor | None = None
