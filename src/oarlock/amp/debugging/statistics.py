"""Counts the ops that run, by dtype."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oarlock.core.console import writable
from oarlock.core.dispatch import active_mode
from oarlock.core.inspection import Sighting, set_inspector

_COLUMNS = {torch.float16: 0, torch.bfloat16: 1, torch.float32: 2}
_HEADINGS = ("-- FP16 Calls ---", "-- BF16 Calls ---", "--- FP32 Calls---", "-- Other Calls --")


class _Counts(defaultdict[str, list[int]]):
    def __init__(self) -> None:
        super().__init__(lambda: [0] * len(_HEADINGS))

    def __call__(self, sighting: Sighting, tensor: torch.Tensor) -> None:
        if sighting.is_first:
            name = next(iter(sighting.op.legacy_names), sighting.op.name)
            self[name + "_grad" * sighting.is_gradient][_COLUMNS.get(tensor.dtype, -1)] += 1

    def __str__(self) -> str:
        rows = [
            "|".join([f"  {name:<40}", *(f"  {each:<17}" for each in counts)])
            for name, counts in sorted(self.items())
        ]
        heading = " | ".join([f"<{' Op Name ':-^40}", *_HEADINGS])
        return "\n".join(
            [
                f"<{' op list ':-^120}>",
                f"{heading}>",
                *rows,
                f"<{f' op count: {len(self)} ':-^120}>",
            ]
        )


def enable_operator_stats_collection() -> None:
    """Starts to count each op that runs, forward and backward, by the dtype of its result."""
    active_mode().frozen("starting to count ops")
    set_inspector("statistics", _Counts())


def disable_operator_stats_collection() -> None:
    """Stops counting, and prints the table. Ops go by their legacy names, as in Paddle."""
    active_mode().frozen("ending the count of ops")
    if (counts := set_inspector("statistics", None)) is not None:
        print(writable(f"{counts}\n"))


@contextmanager
def collect_operator_stats() -> Iterator[None]:
    """Counts the ops that run inside a `with` block, and then prints the table."""
    enable_operator_stats_collection()
    try:
        yield
    finally:
        disable_operator_stats_collection()
