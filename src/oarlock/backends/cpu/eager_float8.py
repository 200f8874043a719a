"""The float8 recipes as schedules of their own, for eager mode."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.cpu import standalone
from oarlock.core.op import tensors_in
from oarlock.fusion.recipes import float8
from oarlock.fusion.trace import Trace


def run_recipe(name: str, *arguments: Any) -> Any:
    results = standalone.run(_traced, name, *arguments)
    # To autograd a result must be no view, or it could not be written to.
    return results[0].detach() if len(results) == 1 else results


def _traced(t: Trace, name: str, *arguments: Any) -> list[torch.Tensor]:
    return list(tensors_in(getattr(float8, name)(t, *arguments)))
