"""What a schedule runs besides sweeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from oarlock.fusion.memory import Access, Buffer

# Told of each launch: its labels, and when it started and ended.
Observer = Callable[[Sequence[object], int, int], None]


@dataclass(eq=False)
class Call:
    """A kernel of the back end's own, which alone understands `job`. It fuses with nothing."""

    job: Any
    reads: list[Buffer]
    writes: list[Buffer]
    labels: list[object] = field(default_factory=list)


@dataclass(eq=False)
class LibraryCall:
    """A function of real tensors, such as a PyTorch kernel, which makes its own `results`.

    It may keep its operands, so those never lie in the arena.
    """

    function: Callable[..., Sequence[Any]]
    operands: Sequence[torch.Tensor]
    results: list[Buffer]
    reads: list[Buffer]
    writes: list[Buffer]  # The results, and the operands that it changes.
    labels: list[object] = field(default_factory=list)


class RangeCheck(NamedTuple):
    """Stops a run before it changes anything, unless each id is below `limit` or is `exempt`."""

    ids: Access
    id_count: int
    limit: int
    exempt: int
    is_of_labels: bool
    labels: Sequence[Any] = ()


class LaunchError(Exception):
    """A library call raised `cause`. The launches before that one have run."""

    def __init__(self, cause: Exception, label: object) -> None:
        self.cause, self.label = cause, label
