"""What the optimizer's second pass is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from oarlock.kernels.rules import Rule


class Formats(NamedTuple):
    """Keys of `MOMENT_FORMATS` and `MASTER_FORMATS`."""

    moments: str = "float32"
    masters: str = "none"


class Target(NamedTuple):
    """One parameter and its state. Counters have the type that arithmetic is done in."""

    position: int  # Among the step's factors.
    weight: torch.Tensor
    grad: torch.Tensor
    master: torch.Tensor | None
    slots: Sequence[torch.Tensor]
    counters: Sequence[torch.Tensor]
    settings: Sequence[float]  # The fields of `rules.Settings`.
    formats: Sequence[str] = Formats()
    scales: Sequence[torch.Tensor] = ()  # One for each slot, if the format has them.
    seed: torch.Tensor | None = None  # One int32, if a format needs noise.
    # For a sparse gradient: the distinct rows that `grad` holds, in order.
    rows: torch.Tensor | None = None


class Step(NamedTuple):
    """What all parameters share. Whatever changes between steps is a tensor.

    A gradient is multiplied by `kept_factors[position]` and written back. It is then multiplied by
    `passing_factors[position]` for this update alone. If `skip` is true, nothing changes. `lazy`
    leaves alone the rows that a sparse gradient lacks, instead of giving them zeros.
    """

    rule: Rule
    hyper: Sequence[float | torch.Tensor]
    rate: torch.Tensor
    kept_factors: torch.Tensor | None = None
    passing_factors: torch.Tensor | None = None
    skip: torch.Tensor | None = None
    lazy: bool = False
