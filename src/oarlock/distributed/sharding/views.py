"""Keeps a view or a `detach()` of a freed weight right, for as long as somebody has it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import torch

from oarlock.core.torch_private import has_tensors


@dataclass
class _Copy:
    # It has no memory, and counts its writes together with the views.
    counter: torch.Tensor
    geometry: tuple[int, torch.Size, tuple[int, ...]]
    edition: Hashable


class Viewed:
    """The whole copies of a weight that this rank has let go, and that a view still keeps alive.

    Each holds one *edition* of the weight's values. It outlives its last view until `prune`, so
    that what was written through that view can still be read.
    """

    def __init__(self) -> None:
        self._copies: dict[torch.UntypedStorage, _Copy] = {}

    def add(self, whole: torch.Tensor, edition: Hashable) -> None:
        counter = whole.detach()
        counter.data = whole.new_empty(0)
        geometry = int(whole.storage_offset()), whole.shape, whole.stride()
        self._copies[whole.untyped_storage()] = _Copy(counter, geometry, edition)

    def __len__(self) -> int:
        return len(self._copies)

    def __contains__(self, x: torch.Tensor) -> bool:
        return x.untyped_storage() in self._copies

    @property
    def has_unseen(self) -> bool:
        return not all(map(has_tensors, self._copies))

    def prune(self) -> None:
        self._copies = {memory: x for memory, x in self._copies.items() if has_tensors(memory)}

    def holding(self, edition: Hashable) -> list[torch.Tensor]:
        return [whole for copy, whole in self._alive() if copy.edition == edition]

    def lag_behind(self, edition: Hashable) -> bool:
        return any(each.edition != edition for each in self._copies.values())

    def catch_up(self, values: torch.Tensor, edition: Hashable) -> None:
        for copy, whole in self._alive():
            if copy.edition != edition:
                whole.copy_(values.detach())
                copy.edition = edition
                torch.autograd.graph.increment_version(copy.counter)

    def _alive(self) -> Iterator[tuple[_Copy, torch.Tensor]]:
        for memory, copy in self._copies.items():
            yield copy, copy.counter.new_empty(0).set_(memory, *copy.geometry)
