"""`DataLoader`."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from oarlock.core.arrays import shared_with
from oarlock.core.backends import stream_module
from oarlock.core.dispatch import casting, running_in
from oarlock.core.errors import checked_number
from oarlock.core.mode import EAGER
from oarlock.core.places import PlaceLike, torch_device
from oarlock.core.tensor import wrap
from oarlock.io.collate import default_collate_fn, default_convert_fn, map_arrays
from oarlock.io.datasets import NoLengthError, is_stream
from oarlock.io.reading import Reader
from oarlock.io.samplers import BatchSampler, RandomSampler, SequenceSampler
from oarlock.io.shipping import Shipper
from oarlock.io.workers import Workers
from oarlock.ops.conversion import host_tensor


class DataLoader:
    """Iterates over a dataset in batches, whose arrays become tensors on `places`.

    `batch_size=None` takes each sample as a batch. With `return_list=False`, a batch is a feed for
    the inputs in `feed_list`. `num_workers` processes each read `prefetch_factor` batches ahead,
    and the order does not depend on their speed. `timeout` is in seconds, and 0 means none.
    `use_buffer_reader` sends the workers' next batch to a GPU while the present one is in use.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: PlaceLike | Sequence[PlaceLike] | None = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self.dataset = dataset
        self.feed_list = feed_list
        given: list[Any] = list(places) if isinstance(places, list | tuple) else [places]
        if len(given) != 1:
            raise ValueError(f"a loader feeds one device, got {len(given)} places")
        self._device = torch_device(given[0])
        self._ships = stream_module(self._device) is not None
        self.places = [host_tensor([], place=self._device).place]
        self.return_list = return_list
        self.collate_fn = collate_fn
        self.num_workers = int(checked_number("num_workers", num_workers, at_least=0))
        self.use_buffer_reader = use_buffer_reader
        self.reader_buffer_size = reader_buffer_size
        self.prefetch_factor = int(checked_number("prefetch_factor", prefetch_factor, at_least=1))
        self.use_shared_memory = use_shared_memory and num_workers > 0
        self.timeout = checked_number("timeout", timeout, at_least=0)
        self.worker_init_fn = worker_init_fn
        self._persistent_workers = persistent_workers
        # Workers serve one pass at a time, so a pass that begins inside another starts its own.
        self._idle_workers: deque[Workers] = deque(maxlen=1 if persistent_workers else 0)

        if is_stream(dataset) and (shuffle or batch_sampler is not None):
            raise ValueError("an IterableDataset sets its order: drop shuffle and batch_sampler")
        if batch_sampler is not None:
            if batch_size != 1 or shuffle or drop_last:
                raise ValueError("a batch_sampler replaces batch_size, shuffle and drop_last")
            batch_size = None
        elif batch_size is not None:
            source = {"sampler": itertools.count()} if is_stream(dataset) else {"dataset": dataset}
            batch_sampler = BatchSampler(
                **source, shuffle=bool(shuffle), batch_size=batch_size, drop_last=bool(drop_last)
            )
        self.batch_sampler = batch_sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.auto_collate_batch = batch_sampler is not None
        self._shuffle = shuffle

    def __len__(self) -> int:
        if is_stream(self.dataset):
            raise NoLengthError("a loader of an IterableDataset has no length")
        return len(self.dataset if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> _DataLoaderIterBase:
        return _DataLoaderIterBase(self)

    def __call__(self) -> _DataLoaderIterBase:
        return self.__iter__()

    def _keys(self) -> Iterable[Any] | None:
        if is_stream(self.dataset):
            return None
        if self.batch_sampler is not None:
            return self.batch_sampler
        return (RandomSampler if self._shuffle else SequenceSampler)(self.dataset)

    def _read(self) -> Iterator[Any]:
        """An epoch's batches, as they are before they become tensors."""
        is_batched, keys = self.batch_sampler is not None, self._keys()
        collate = self.collate_fn or (default_collate_fn if is_batched else default_convert_fn)
        reader = Reader(self.dataset, collate, is_batched, self.batch_size, self.drop_last)
        if not self.num_workers:
            return reader.stream() if keys is None else map(reader.read, keys)
        workers = self._idle_workers.pop() if self._idle_workers else self._start(reader, keys)
        return workers.one_pass(self._idle_workers)

    def _start(self, reader: Reader, keys: Iterable[Any] | None) -> Workers:
        return Workers(
            reader,
            keys,
            self.use_shared_memory,
            self._ships,
            self.worker_init_fn,
            num_workers=self.num_workers,
            prefetch_factor=self.prefetch_factor,
            timeout=self.timeout,
            persistent_workers=self._persistent_workers,
        )

    def _tensors(self) -> Iterator[Any]:
        """An epoch's batches, on the device."""
        # A worker's arrays are copies already. Others may be the dataset's own memory.
        batches, are_copies = self._read(), self.num_workers > 0
        if self._ships:
            return Shipper(batches, self._device, are_copies, are_copies and self.use_buffer_reader)
        return map(functools.partial(map_arrays, self._as_tensor), batches)

    def _named(self, batch: Any) -> Any:
        if self.return_list or not self.feed_list:
            return batch
        if isinstance(batch, Mapping):
            batch = list(batch.values())
        fields = batch if isinstance(batch, list) else [batch]
        names = [getattr(each, "name", each) for each in self.feed_list]
        if len(fields) != len(names):
            raise ValueError(f"a batch has {len(fields)} fields, but feed_list is {names}")
        return [dict(zip(names, fields, strict=True))]

    def _as_tensor(self, array: Any) -> Any:
        if self.num_workers and isinstance(array, np.ndarray):
            return wrap(shared_with(array).to(self._device))
        return host_tensor(array, place=self._device)


class _DataLoaderIterBase:
    """One pass over a loader. Model libraries know it by this name, and read its attributes."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._dataset = loader.dataset
        self._batch_sampler = loader.batch_sampler
        self._batches = loader._tensors()

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        # A dataset's ops belong neither to the program being built nor to an autocast block.
        with running_in(EAGER), casting(None):
            return self._loader._named(next(self._batches))

    next = __next__
