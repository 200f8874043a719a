"""Streams, which are a device's queues, and events, which are marks in them.

The CPU and MPS have one queue, so there a stream orders nothing and an event notes the time.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from oarlock.core.backends import stream_module
from oarlock.core.deferred_errors import raise_deferred
from oarlock.core.dispatch import active_mode
from oarlock.core.places import CPUPlace, Place, PlaceLike, device_label, set_device, torch_device
from oarlock.device.runtime import DeviceLike, accelerator, device_guard, synchronize

# Paddle's priorities, high and normal, and PyTorch's for them.
_PRIORITIES = {1: -1, 2: 0}


class Event:
    """A mark in a stream of `device`, by default the current one."""

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        *,
        device: PlaceLike | None = None,
    ) -> None:
        self._device, self.enable_timing = torch_device(device), enable_timing
        module = stream_module(self._device)
        asked = {"enable_timing": enable_timing, "blocking": blocking, "interprocess": interprocess}
        self.event_base = module and module.Event(**{key: True for key in asked if asked[key]})
        self._recorded_at: float | None = None

    @property
    def device(self) -> Place:
        return _place(self._device)

    def record(self, stream: Stream | None = None) -> None:
        """Marks the present end of `stream`, by default the current one."""
        active_mode().frozen("recording an event")
        stream = current_stream(self._device) if stream is None else stream
        _check_kinds(stream, self)
        if self.event_base is None:
            synchronize(self._device)
        else:
            self.event_base.record(stream.stream_base)
        self._recorded_at = time.perf_counter()

    def query(self) -> bool:
        """Whether the work before the mark is done."""
        active_mode().frozen("asking about an event")
        return self.event_base is None or self.event_base.query()

    def synchronize(self) -> None:
        """Waits for the work before the mark, and for no other."""
        active_mode().frozen("waiting for an event")
        if self.event_base is not None:
            self.event_base.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this mark to another. It waits for both."""
        if self._recorded_at is None or end_event._recorded_at is None:
            raise ValueError("both events must be recorded before the time between them is asked")
        if not (self.enable_timing and end_event.enable_timing):
            raise ValueError("both events must be made with enable_timing=True")
        if self.event_base is None:
            return 1000 * (end_event._recorded_at - self._recorded_at)
        self.synchronize()
        end_event.synchronize()
        return self.event_base.elapsed_time(end_event.event_base)


class Stream:
    """A new queue on `device`, of `priority` 1 (high) or 2; or a handle on PyTorch's `stream_base`.

    A tensor that is made on one stream and used on another needs `_record_stream()` there.
    """

    def __init__(
        self, device: DeviceLike = None, priority: int = 2, stream_base: Any = None
    ) -> None:
        if priority not in _PRIORITIES:
            raise ValueError(f"priority must be 1, which is high, or 2, got {priority!r}")
        self._device = _chosen(device) if stream_base is None else stream_base.device
        if stream_base is None and (module := stream_module(self._device)) is not None:
            stream_base = module.Stream(self._device, priority=_PRIORITIES[priority])
        self.stream_base = stream_base

    @property
    def device(self) -> Place:
        return _place(self._device)

    @property
    def cuda_stream(self) -> int:
        """The driver's handle, for libraries that launch kernels themselves."""
        if self._device.type != "cuda":
            raise ValueError(f"{self} is not a GPU's stream")
        return self.stream_base.cuda_stream

    def wait_event(self, event: Event) -> None:
        """Holds back later work in this stream until the event's is done. The host goes on."""
        active_mode().frozen("ordering streams")
        _check_kinds(self, event)
        if self.stream_base is not None:
            self.stream_base.wait_event(event.event_base)

    def wait_stream(self, stream: Stream) -> None:
        """Holds back later work in this stream until what is now in the other is done."""
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        """Records `event`, or a new one, at the present end of this stream."""
        event = Event(device=self._device) if event is None else event
        event.record(self)
        return event

    def query(self) -> bool:
        """Whether all of its work is done."""
        active_mode().frozen("asking about a stream")
        return self.stream_base is None or self.stream_base.query()

    def synchronize(self) -> None:
        """Waits for all of its work."""
        self.record_event().synchronize()
        raise_deferred(self._device)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Stream({device_label(self._device)})"

    def _key(self) -> tuple[torch.device, Any]:
        return self._device, self.stream_base


def current_stream(device: DeviceLike = None) -> Stream:
    """The stream that this thread's ops on `device` go to."""
    chosen = _chosen(device)
    module = stream_module(chosen)
    return Stream(chosen, stream_base=module and module.current_stream(chosen))


def set_stream(stream: Stream) -> Stream:
    """Makes `stream` and its device the current ones. Returns the stream that it replaced there."""
    active_mode().frozen("changing the stream")
    before = current_stream(stream._device)
    set_device(stream._device)
    if (module := stream_module(stream._device)) is not None:
        module.set_stream(stream.stream_base)
    return before


@contextmanager
def stream_guard(stream: Stream | None = None) -> Iterator[None]:
    """Makes `stream` and its device the current ones inside a block. None changes nothing."""
    if stream is None:
        yield
        return
    with device_guard(stream._device):
        before = set_stream(stream)
        try:
            yield
        finally:
            set_stream(before)


def _chosen(device: DeviceLike) -> torch.device:
    return accelerator(device) if isinstance(device, int) else torch_device(device)


def _place(device: torch.device) -> Place:
    return CPUPlace() if device.type == "cpu" else Place(device)


def _check_kinds(stream: Stream, event: Event) -> None:
    if stream._device.type != event._device.type:
        raise ValueError(f"{stream} cannot be used with an event of {event.device}")
