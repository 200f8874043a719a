"""Reading batches in other processes, which `torch.utils.data` starts, feeds and watches."""

from __future__ import annotations

import contextlib
import random
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from oarlock.core.access import read_contents
from oarlock.core.arrays import to_array
from oarlock.core.dispatch import active_policy, set_process_mode
from oarlock.core.dtypes import FLOAT8_TYPES
from oarlock.core.interception import block_mode
from oarlock.core.mode import EAGER
from oarlock.core.places import set_device
from oarlock.core.tensor import Tensor
from oarlock.io.collate import map_arrays
from oarlock.io.parcels import Parcel
from oarlock.io.reading import Reader


@dataclass(frozen=True)
class WorkerInfo:
    """Which of a loader's processes this is. `dataset` is its own copy."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """The worker that is running this code, or None in the main process."""
    return _this_worker


class Workers:
    """Reads `reader`'s batches, in the order of `keys`, or by turns if that is None."""

    def __init__(
        self,
        reader: Reader,
        keys: Iterable[Any] | None,
        shares_memory: bool,
        pins: bool,
        init: Callable[[int], object] | None,
        **options: Any,
    ) -> None:
        seed = int(np.random.randint(0, sys.maxsize, dtype=np.int64))
        job = (_StreamJob if keys is None else _IndexedJob)(reader, shares_memory, pins, init, seed)
        self._loader = torch_data.DataLoader(
            job,
            batch_size=None,
            sampler=keys,
            collate_fn=job.pack,
            worker_init_fn=job.start,
            pin_memory=pins,  # A thread then opens the parcels, while this one queues a step.
            # PyTorch draws a seed too, and would otherwise move the stream that dropout uses.
            generator=torch.Generator(),
            **options,
        )

    def one_pass(self, idle: deque[Workers]) -> Iterator[Any]:
        """An epoch's batches. When it ends or is dropped, and not by failing, these join `idle`."""
        return self._until_failure(iter(self._loader), idle)

    def _until_failure(self, batches: Iterator[Any], idle: deque[Workers]) -> Iterator[Any]:
        try:
            with contextlib.suppress(GeneratorExit):
                yield from batches
        except Exception as error:
            # The workers end when nothing refers to them, and the traceback would.
            traceback.clear_frames(error.__traceback__)
            del batches, self
            raise
        idle.append(self)


@dataclass(eq=False)
class _Job:
    """What each worker gets a copy of."""

    reader: Reader
    shares_memory: bool
    pins: bool
    init: Callable[[int], object] | None
    seed: int

    def start(self, worker_id: int) -> None:
        """Runs first in each worker: resets what it inherited, and seeds it."""
        global _this_worker
        info = torch_data.get_worker_info()
        assert info is not None
        _this_worker = WorkerInfo(worker_id, info.num_workers, self.reader.dataset, self.seed)
        # A fork copies the parent's settings, but cannot use its accelerator.
        set_process_mode(EAGER)
        block_mode.set(EAGER)
        active_policy.set(None)
        set_device("cpu")
        random.seed(self.seed + worker_id)
        torch.manual_seed(self.seed + worker_id)
        words = [worker_id, self.seed & 0xFFFFFFFF, self.seed >> 32, 0]
        np.random.seed(np.random.SeedSequence(words).generate_state(4))
        if self.init is not None:
            self.init(worker_id)

    def pack(self, batch: Any) -> Parcel:
        """A batch, ready to cross to the main process."""
        return Parcel(map_arrays(_portable, batch), self.shares_memory, self.pins)


class _Float8:
    """Crosses as an array of its bits, and arrives as a tensor. The array alone would be int8."""

    def __init__(self, data: torch.Tensor) -> None:
        self._bits, self._dtype = to_array(data), data.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bits, (self._bits, self._dtype)


def _from_bits(bits: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(bits).view(dtype)


def _portable(array: Any) -> np.ndarray | _Float8:
    array = read_contents(array) if isinstance(array, Tensor) else array
    if isinstance(array, torch.Tensor):
        return _Float8(array) if array.dtype in FLOAT8_TYPES else to_array(array)
    # A new object, or an array that is in the batch twice would arrive as one.
    return np.asarray(array, order="C").view()


class _IndexedJob(_Job, torch_data.Dataset[Any]):
    def __getitem__(self, key: Any) -> Any:
        return self.reader.read(key)


class _StreamJob(_Job, torch_data.IterableDataset[Any]):
    def __iter__(self) -> Iterator[Any]:
        return self.reader.stream()
