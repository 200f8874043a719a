"""The optimizer's step, for dense gradients. Its two passes are eager mode's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.triton import library
from oarlock.backends.triton.recipes.registry import recipe
from oarlock.core.op import OPS, tensors_in
from oarlock.fusion.recipes.registry import require, require_floats
from oarlock.fusion.trace import Trace
from oarlock.kernels.norms import l2_norms

_STEP = OPS["optimizer_step_"]


@recipe("l2_norms")
def _l2_norms(t: Trace, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    require_floats(*tensors)
    norms = t.empty([len(tensors)], torch.float32)
    library.call(t, l2_norms, [*map(t.contiguous, tensors)], norms, fills=[norms])
    return norms


@recipe("optimizer_step_")
def _optimizer_step(t: Trace, *arguments: Any) -> None:
    named = dict(zip(_STEP.parameters, arguments, strict=True))
    spared = "grads" if named["kept_factors"] is None else None
    changed = [*tensors_in([named[name] for name in _STEP.writes if name != spared])]
    require(all(each.is_meta for each in changed))
    library.call(t, _STEP.kernel, *arguments, changes=changed)
