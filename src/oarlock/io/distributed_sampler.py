"""Each process's share of a dataset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock.core import processes
from oarlock.core.errors import checked_integer
from oarlock.io.samplers import BatchSampler, batch_count, in_batches


class DistributedBatchSampler(BatchSampler):
    """Deals batches to the ranks in turn, and repeats the first samples until all have as many.

    The shuffle depends on the epoch alone, so the ranks agree on it. Each pass starts a new epoch.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, batch_size=batch_size, shuffle=shuffle, drop_last=drop_last)
        count = processes.world_size() if num_replicas is None else num_replicas
        self.nranks = checked_integer("num_replicas", count, at_least=1)
        self.local_rank = checked_integer(
            "rank", processes.rank() if rank is None else rank, at_least=0
        )
        if self.local_rank >= self.nranks:
            raise ValueError(f"rank must be below num_replicas={count}, got {self.local_rank}")
        self.dataset, self.epoch = dataset, 0
        self.num_samples = -(-len(dataset) // self.nranks)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's shuffle, as when resuming."""
        self.epoch = checked_integer("epoch", epoch, at_least=0) if self.shuffle else epoch

    def __iter__(self) -> Iterator[list[int]]:
        indices = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(indices)
            self.epoch += 1
        dealt = self.total_size - self.total_size % (self.nranks * self.batch_size)
        whole = indices[:dealt].reshape(-1, self.nranks, self.batch_size)[:, self.local_rank]
        rest = np.split(indices[dealt:], self.nranks)[self.local_rank]
        own = [*whole.ravel().tolist(), *rest.tolist()]
        yield from in_batches(own, self.batch_size * self._acc_steps, self.drop_last)

    def __len__(self) -> int:
        return batch_count(self.num_samples, self.batch_size * self._acc_steps, self.drop_last)
