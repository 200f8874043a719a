"""A dropout's mask, as a term that fuses with what it drops.

The device's generator gives two keys, and an element's number is a hash of those and its index. The
keys are read from memory, so a replayed graph draws new masks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.triton import library
from oarlock.backends.triton.places import LEVEL_BITS, random_level
from oarlock.backends.triton.recipes.registry import recipe
from oarlock.core.op import tensors_in
from oarlock.core.places import device_label
from oarlock.fusion.recipes.registry import require
from oarlock.fusion.terms import read
from oarlock.fusion.trace import Trace
from oarlock.kernels.transcripts import drawn
from oarlock.ops.arguments import integers


@recipe("draw_kept")
def _draw_kept(t: Trace, shape: Any, rate: float, place: str) -> torch.Tensor:
    require(place == device_label(t.backend.device))
    require(not any(each.is_meta for each in tensors_in([shape])))
    return kept(t, integers(shape), rate)


def kept(t: Trace, shape: Sequence[int], rate: float) -> torch.Tensor:
    mask, keys = t.empty(shape, torch.bool), t.empty([2], torch.int32)
    library.call(t, draw_keys, keys, fills=[keys])
    t.assign((mask, random_level(read(keys[0]), read(keys[1])) >= round(rate * 2**LEVEL_BITS)))
    return mask


def draw_keys(keys: torch.Tensor) -> None:
    drawn(torch.Tensor.random_, keys, -(2**31), 2**31)
