"""`paddle.device.cuda`: the calls of `paddle.device`, for `'gpu'` devices alone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol, TypeVar

import torch

from oarlock.core.backends import GPU
from oarlock.device import memory, runtime, streams
from oarlock.device.memory import empty_cache
from oarlock.device.runtime import DeviceLike, get_device_capability
from oarlock.device.streams import Event, Stream, stream_guard

__all__ = [
    "Event",
    "Stream",
    "current_stream",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "stream_guard",
    "synchronize",
]

_Answer = TypeVar("_Answer", covariant=True)


class _Query(Protocol[_Answer]):
    def __call__(self, device: DeviceLike = None) -> _Answer: ...


def _of_a_gpu(function: Callable[[torch.device], _Answer]) -> _Query[_Answer]:
    @functools.wraps(function)
    def query(device: DeviceLike = None) -> _Answer:
        return function(runtime.accelerator(device, GPU))

    return query


def device_count() -> int:
    """The number of NVIDIA or AMD GPUs."""
    return GPU.count()


current_stream = _of_a_gpu(streams.current_stream)
synchronize = _of_a_gpu(runtime.synchronize)
get_device_name = _of_a_gpu(runtime.get_device_name)
get_device_properties = _of_a_gpu(runtime.get_device_properties)
memory_allocated = _of_a_gpu(memory.memory_allocated)
memory_reserved = _of_a_gpu(memory.memory_reserved)
max_memory_allocated = _of_a_gpu(memory.max_memory_allocated)
max_memory_reserved = _of_a_gpu(memory.max_memory_reserved)
reset_max_memory_allocated = _of_a_gpu(memory.reset_max_memory_allocated)
reset_max_memory_reserved = _of_a_gpu(memory.reset_max_memory_reserved)
