"""Counts the bytes that training keeps for an optimizer's parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import torch

from oarlock.core.access import master_of, piece_of, unwrap
from oarlock.core.spread import held_of
from oarlock.core.tensor import Tensor
from oarlock.core.torch_private import sparse_rows, sparse_values
from oarlock.optimizer.state import State

_KINDS = ("weights", "gradients", "masters", "moments", "total")


class MemoryReport(dict[str, float]):
    """Bytes by kind, their `total`, the number of `parameters` and `bytes_per_parameter`."""

    def __str__(self) -> str:
        count = max(self["parameters"], 1)
        return "\n".join(
            f"{kind:<10}{self[kind]:>16,} bytes{self[kind] / count:>8.3f} a parameter"
            for kind in _KINDS
        )


def memory_report(parameters: Sequence[Tensor], state: State) -> MemoryReport:
    """Memory that several tensors share is counted once, under the first kind that has it."""
    counted: set[torch.UntypedStorage] = set()

    def size(tensors: Iterable[torch.Tensor | None]) -> int:
        parts = [
            part
            for each in tensors
            if each is not None
            for part in ((sparse_rows(each), sparse_values(each)) if each.is_sparse else (each,))
        ]
        storages = {each.untyped_storage() for each in parts} - counted
        counted.update(storages)
        return sum(each.nbytes() for each in storages)

    # A sharded optimizer keeps state for stand-ins too.
    parts = [piece.part for each in parameters if (piece := piece_of(each)) is not None]
    holders = [*parameters, *parts, *(each.parameter for each in state)]
    held = [held_of(each)[0] for each in (*parameters, *parts)]
    report = MemoryReport(
        weights=size(map(unwrap, held)),
        gradients=size(unwrap(each).grad for each in held),
        masters=size(unwrap(master_of(each)) for each in holders if master_of(each) is not None),
        moments=size(unwrap(tensor) for each in state for tensor in each.tensors()),
    )
    report["total"] = sum(report.values())
    report["parameters"] = sum(math.prod(each.shape) for each in parameters)
    report["bytes_per_parameter"] = report["total"] / max(report["parameters"], 1)
    return report
