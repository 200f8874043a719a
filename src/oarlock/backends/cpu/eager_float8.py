"""The float8 recipes as schedules of their own, for eager mode."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.backends.cpu import standalone
from oarlock.core.op import tensors_in
from oarlock.fusion.recipes import float8
from oarlock.fusion.trace import Trace


def run_recipe(name: str, *arguments: Any) -> Any:
    template = tuple(... if isinstance(each, torch.Tensor) else each for each in arguments)
    results = standalone.run(_traced, list(tensors_in(arguments)), name, template)
    # To autograd a result must be no view, or it could not be written to.
    return results[0].detach() if len(results) == 1 else results


def _traced(t: Trace, *given: Any) -> list[torch.Tensor]:
    *operands, name, template = given
    arguments = [operands.pop(0) if each is ... else each for each in template]
    return list(tensors_in(getattr(float8, name)(t, *arguments)))
