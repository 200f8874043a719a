"""Datasets, and ways to combine and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import torch

from oarlock.core.errors import checked_integer, warn
from oarlock.device.generators import Generator

_Sample = TypeVar("_Sample")


class NoLengthError(TypeError, ValueError, RuntimeError):
    """A stream was asked for its length.

    `list` expects a TypeError, and Paddle code one of the other two.
    """


class Dataset(Generic[_Sample]):
    """Samples that are read by index. Subclasses define `__getitem__` and `__len__`."""

    def __init__(self) -> None:
        pass

    def __getitem__(self, idx: Any) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")


class IterableDataset(Dataset[_Sample]):
    """A stream of samples. Subclasses define `__iter__`.

    Each worker of a loader reads a whole copy, unless it picks its part by `get_worker_info`.
    """

    def __iter__(self) -> Iterator[_Sample]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")

    def __getitem__(self, idx: Any) -> _Sample:
        raise RuntimeError(f"{type(self).__name__} is an IterableDataset, and cannot be indexed")

    def __len__(self) -> int:
        raise NoLengthError(f"{type(self).__name__} is an IterableDataset, and has no length")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        _check_same_length("tensors", tensors)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(each[index] for each in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class ComposeDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is the fields of every dataset's sample `i`."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = _checked_parts(datasets, are_streams=False)
        _check_same_length("datasets", self.datasets)

    def __getitem__(self, idx: Any) -> tuple[Any, ...]:
        fields: list[Any] = []
        for dataset in self.datasets:
            sample = dataset[idx]
            fields += sample if isinstance(sample, list | tuple) else [sample]
        return tuple(fields)

    def __len__(self) -> int:
        return len(self.datasets[0])


class ChainDataset(IterableDataset[Any]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = _checked_parts(datasets, are_streams=True)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


class ConcatDataset(Dataset[Any]):
    """Several indexed datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = _checked_parts(datasets, are_streams=False)
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        """The running totals of the datasets' lengths."""
        return list(itertools.accumulate(map(len, sequence)))

    def __getitem__(self, idx: int) -> Any:
        if not -len(self) <= idx < len(self):
            kind = ValueError if idx < 0 else IndexError
            raise kind(f"index {idx} is outside a dataset of {len(self)} samples")
        idx %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, idx)
        return self.datasets[part][idx - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class Subset(Dataset[Any]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, idx: int) -> Any:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | torch.Generator | None = None
) -> list[Subset]:
    """Disjoint random subsets, whose `lengths` are counts, or fractions that add up to 1.

    The split follows `paddle.seed`.
    """
    total = len(dataset)
    if math.isclose(sum(lengths), 1) and all(0 <= each <= 1 for each in lengths):
        counts = [math.floor(total * each) for each in lengths]
        for index in range(total - sum(counts)):
            counts[index % len(counts)] += 1
        if 0 in counts:
            warn(f"a subset is empty: {total} samples split by {list(lengths)} give {counts}")
    else:
        counts = [checked_integer("each length", each, at_least=0) for each in lengths]
    if sum(counts) != total:
        raise ValueError(f"the lengths add up to {sum(counts)}, but there are {total} samples")
    if isinstance(generator, Generator):
        generator = generator._generator
    order = iter(torch.randperm(total, generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, count))) for count in counts]


def is_stream(dataset: object) -> bool:
    """Whether `dataset` is an `IterableDataset`, ours or PyTorch's."""
    return isinstance(dataset, IterableDataset | torch.utils.data.IterableDataset)


def _checked_parts(datasets: Iterable[Any], are_streams: bool) -> list[Any]:
    parts = list(datasets)
    if not parts:
        raise ValueError("datasets must not be empty")
    for part in parts:
        if is_stream(part) != are_streams:
            wanted = "an IterableDataset" if are_streams else "read by index"
            raise TypeError(f"each dataset must be {wanted}, got {type(part).__name__}")
    return parts


def _check_same_length(name: str, parts: Sequence[Any]) -> None:
    lengths = [len(each) for each in parts]
    if len(set(lengths)) != 1:
        raise ValueError(f"{name} must all have one length, got lengths {lengths}")
