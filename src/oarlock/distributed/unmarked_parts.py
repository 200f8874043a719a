"""Keeps a checkpoint from taking one rank's part of a tensor for the whole of it.

A cut weight says where it lies, but what is computed from it, such as a clone, a cast or a running
average, does not. Only the first rank's would be saved, and the rest would be lost.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from oarlock.core.access import read_contents
from oarlock.core.processes import ROLES, Group
from oarlock.core.spread import held_of
from oarlock.core.tensor import Tensor
from oarlock.distributed import entries
from oarlock.distributed.objects import from_everyone

_SAMPLED = 256
# Of the norm. On GPUs, the ranks' copies of a whole tensor may differ by rounding.
_TOLERANCE = 0.05


def refuse_unmarked_parts(state_dict: Mapping[Any, Any], group: Group) -> None:
    """Raises on all of `group` if ranks that share layers differ in a tensor that seems whole."""
    if "model" not in ROLES or ROLES["model"].nranks == 1:
        return
    extents, sharers = entries.extents_in(state_dict), tuple(ROLES["model"].ranks)
    own = {
        (sharers, path, extents[path].offsets, tuple(value.shape)): _sample_of(value)
        for path, value in entries.leaves(state_dict).items()
        if _could_be_a_part(value)
    }
    firsts: dict[Any, np.ndarray] = {}
    for samples in from_everyone(own, group):
        for place, sample in samples.items():
            if _differ(firsts.setdefault(place, sample), sample):
                raise ValueError(
                    f"{entries.label(place[1])} differs among the ranks {list(place[0])}, which "
                    "share layers, and only the first one's would be saved. What is computed from "
                    "a cut weight no longer says which part it is: write it in place into a "
                    "copy.deepcopy of the weight, or give each rank's a key of its own"
                )


def _could_be_a_part(value: Any) -> bool:
    if not isinstance(value, Tensor) or held_of(value)[1]:
        return False
    return value.ndim > 0 and value.dtype.is_floating_point


def _sample_of(x: Tensor) -> np.ndarray:
    flat = read_contents(x).detach().reshape(-1)
    # An odd stride does not keep to one column of a table.
    return flat[:: len(flat) // _SAMPLED | 1].to("cpu", torch.float64).nan_to_num(0, 0, 0).numpy()


def _differ(first: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.linalg.norm(first - other) > _TOLERANCE * np.linalg.norm(first))
