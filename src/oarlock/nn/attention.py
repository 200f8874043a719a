"""Hints about attention's kernel. They change no result, and PyTorch makes the choice."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.IntEnum):
    """The kernels that `sdpa_kernel` can name."""

    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2


@contextmanager
def sdpa_kernel(
    backends: SDPBackend | list[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """A block that would prefer these kernels."""
    chosen = backends if isinstance(backends, list) else [backends]
    if not chosen or not all(isinstance(each, SDPBackend) for each in chosen):
        raise TypeError(f"backends must be an SDPBackend or a list of them, got {backends!r}")
    yield
