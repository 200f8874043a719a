"""Terms that depend on where an element is, which only this back end has."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.fusion.terms import Term
from oarlock.kernels.noise import Noise

LEVEL_BITS = 24
# The element's place in its row, for a sweep that reduces rows.
COLUMN = Term("column", torch.int32)


def random_level(first_key: Term, second_key: Term) -> Term:
    """Uniform below `2**LEVEL_BITS`: a hash of two int32s and the element's place in its sweep."""
    return Term("random_level", torch.int32, (first_key, second_key))


def hashed(first_key: Any, second_key: Any, index: Any, is_long: bool) -> Any:
    """What `random_level` gives, on tensors or a kernel's values."""
    if is_long:
        second_key = second_key + (index >> 32).int()
    return Noise.of(second_key, Noise.of(first_key, index.int()).hashed).below_two_to(LEVEL_BITS)
