"""The optimizer's step, for dense gradients. Its two passes are eager mode's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.cpu.jobs import Tracing
from oarlock.backends.cpu.kernels import norms, update
from oarlock.backends.cpu.recipes.registry import recipe
from oarlock.fusion.recipes.registry import require
from oarlock.fusion.terms import FLOATS
from oarlock.fusion.trace import Trace
from oarlock.kernels.update import is_well_formed
from oarlock.ops.step import step_and_targets


@recipe("l2_norms")
def _l2_norms(t: Trace, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    require(all(each.dtype in FLOATS for each in tensors))
    return norms.l2_norms([*map(t.contiguous, tensors)], Tracing(t))


@recipe("optimizer_step_")
def _optimizer_step(t: Trace, *arguments: Any) -> None:
    step, targets = step_and_targets(*arguments)
    require(not step.lazy and all(isinstance(each, int | float) for each in step.hyper))
    for each in targets:
        require(all(x.dtype in FLOATS and x.is_contiguous() for x in (each.weight, each.grad)))
        require(is_well_formed(step, each))
    update.update(step, targets, Tracing(t))
