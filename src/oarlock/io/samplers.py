"""The order in which a loader reads samples.

Shuffling draws from NumPy's global generator as Paddle's does, so `np.random.seed` gives its order.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from oarlock.core.errors import checked_integer
from oarlock.io.datasets import is_stream

_Item = TypeVar("_Item")


class Sampler(Generic[_Item]):
    """Yields indices. Subclasses define `__iter__`, and `__len__` if they can."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[_Item]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Any) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices, or that many of those that the iterator `generator` yields."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        self.replacement = _checked_flag("replacement", replacement)
        self._num_samples = num_samples
        self.generator = generator
        checked_integer("num_samples", self.num_samples, at_least=1)
        if not replacement and self.num_samples > len(data_source):
            raise ValueError(
                f"cannot draw {num_samples} of {len(data_source)} samples without replacement"
            )

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            yield from itertools.islice(self.generator, self.num_samples)
        else:
            count = len(self.data_source)
            yield from np.random.choice(count, self.num_samples, self.replacement).tolist()

    def __len__(self) -> int:
        return self.num_samples


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, drawn in proportion to `weights` or to each of its rows."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights = weights
        self.num_samples = checked_integer("num_samples", num_samples, at_least=1)
        self.replacement = _checked_flag("replacement", replacement)

    def _rows(self) -> Any:
        rows = np.atleast_2d(np.asarray(self.weights, np.float64))
        if rows.ndim > 2:
            raise ValueError(f"weights must have one axis or two, got shape {list(rows.shape)}")
        return rows

    def __iter__(self) -> Iterator[int]:
        rows = self._rows()
        if not (np.isfinite(rows) & (rows >= 0)).all():
            raise ValueError("weights must be finite and not negative")
        needed = 1 if self.replacement else self.num_samples
        if ((rows > 0).sum(axis=1) < needed).any():
            raise ValueError(f"at least {needed} of the weights must be positive")
        draws = [
            np.random.choice(len(row), self.num_samples, self.replacement, row / row.sum())
            for row in rows
        ]
        return iter(np.concatenate(draws).tolist())

    def __len__(self) -> int:
        return self.num_samples * len(self._rows())


class SubsetRandomSampler(Sampler[int]):
    """`indices` in a random order, which follows `paddle.seed`."""

    def __init__(self, indices: Sequence[int]) -> None:
        if not len(indices):
            raise ValueError("indices must not be empty")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[each] for each in torch.randperm(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices, of a `dataset` or from a `sampler`."""

    sampler: Any
    _acc_steps = 1  # Paddle's count of batches that are handed out as one.

    def __init__(
        self,
        dataset: Any = None,
        sampler: Iterable[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        self.batch_size = checked_integer("batch_size", batch_size, at_least=1)
        self.shuffle = _checked_flag("shuffle", shuffle)
        self.drop_last = _checked_flag("drop_last", drop_last)
        if (dataset is None) == (sampler is None):
            raise ValueError("give either a dataset or a sampler")
        if sampler is None:
            if is_stream(dataset):
                raise TypeError("an IterableDataset has no indices to sample")
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        elif shuffle:
            raise ValueError("shuffle must be False with a sampler, which sets the order")
        self.sampler = sampler

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size * self._acc_steps, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size * self._acc_steps, self.drop_last)


def batch_count(items: int, size: int, drop_last: bool) -> int:
    """How many lists `in_batches` makes of that many items."""
    whole, rest = divmod(items, size)
    return whole + bool(rest and not drop_last)


def in_batches(items: Iterable[_Item], size: int, drop_last: bool) -> Iterator[list[_Item]]:
    """Lists of `size` consecutive items, and a shorter last one unless `drop_last`."""
    batch = []
    for item in items:
        batch.append(item)
        if len(batch) == size:
            yield batch
            batch = []
    if batch and not drop_last:
        yield batch


def _checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)
