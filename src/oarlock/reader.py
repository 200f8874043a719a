"""Ways to combine readers: functions that return a new iterator of samples at each call."""

from __future__ import annotations

import collections
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from oarlock.core.errors import checked_integer
from oarlock.io.samplers import in_batches

__all__ = [
    "ComposeNotAligned",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "shuffle",
    "xmap_readers",
]

Reader: TypeAlias = Callable[[], Iterable[Any]]

_END = object()


class ComposeNotAligned(ValueError):
    """The readers given to `compose` have different lengths."""


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """A reader of lists of `batch_size` samples."""
    checked_integer("batch_size", batch_size, at_least=1)
    return lambda: in_batches(reader(), batch_size, drop_last)


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffles each run of `buf_size` samples, with `random`."""
    runs = batch(reader, checked_integer("buf_size", buf_size, at_least=1))

    def read() -> Iterator[Any]:
        for run in runs():
            random.shuffle(run)
            yield from run

    return read


def cache(reader: Reader) -> Reader:
    """Reads everything now, and keeps it."""
    samples = tuple(reader())
    return lambda: iter(samples)


def firstn(reader: Reader, n: int) -> Reader:
    """The first `n` samples."""
    return lambda: itertools.islice(reader(), n)


def chain(*readers: Reader) -> Reader:
    """One reader after another."""
    return lambda: itertools.chain.from_iterable(each() for each in readers)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """`func` of a sample from each reader."""
    return lambda: map(func, *(each() for each in readers))


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Tuples of the fields of a sample from each reader."""

    def read() -> Iterator[Any]:
        for samples in itertools.zip_longest(*(each() for each in readers), fillvalue=_END):
            if any(each is _END for each in samples):
                if check_alignment:
                    raise ComposeNotAligned("the readers have different lengths")
                return
            yield sum((each if isinstance(each, tuple) else (each,) for each in samples), ())

    return read


def buffered(reader: Reader, size: int) -> Reader:
    """Reads up to `size` samples ahead, in a thread."""

    def read() -> Iterator[Any]:
        samples = iter(reader())
        ahead = xmap_readers(lambda _: next(samples, _END), itertools.count, 1, size)
        return itertools.takewhile(lambda each: each is not _END, ahead())

    return read


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """`mapper` of each sample, in `process_num` threads. The order is always kept."""
    checked_integer("process_num", process_num, at_least=1)

    def read() -> Iterator[Any]:
        pool, pending = ThreadPoolExecutor(process_num), collections.deque[Future[Any]]()
        try:
            for sample in reader():
                pending.append(pool.submit(mapper, sample))
                if len(pending) > max(buffer_size, process_num):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    return read
