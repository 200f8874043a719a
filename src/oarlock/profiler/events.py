"""Timed events, and collecting them from ops and from the user's own marks."""

from __future__ import annotations

import enum
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from time import perf_counter_ns
from typing import Any, Self, TypeVar, cast

from oarlock.core import timing
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import user_line

_Function = TypeVar("_Function", bound=Callable[..., Any])


class TracerEventType(enum.Enum):
    """The kind of an event, by which the overview groups them."""

    Operator = 0
    Dataloader = 1
    ProfileStep = 2
    CudaRuntime = 3
    Kernel = 4
    Memcpy = 5
    Memset = 6
    UserDefined = 7
    OperatorInner = 8
    Forward = 9
    Backward = 10
    Optimization = 11
    Communication = 12
    PythonOp = 13
    PythonUserDefined = 14
    DygraphKernelLaunch = 15
    StaticKernelLaunch = 16


@dataclass(frozen=True, slots=True)
class Event:
    """A span of one thread's time, or of the time in a device's `stream`.

    In the second case `launch_ns` is when the thread queued it. Only `nested` fills in the nodes.
    """

    type: TracerEventType
    name: str
    start_ns: int
    end_ns: int
    location: str = ""
    operands: str = ""
    thread_id: int = field(default_factory=threading.get_native_id)
    stream: str = ""
    launch_ns: int = 0
    children_node: list[Event] = field(default_factory=list)
    device_node: list[Event] = field(default_factory=list)

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def device_ns(self) -> int:
        """The device's time on this event, and on all that was launched inside it."""
        if self.stream:
            return self.duration_ns
        return sum(each.device_ns for each in (*self.device_node, *self.children_node))

    def descendants(self) -> Iterator[Event]:
        for each in (*self.device_node, *self.children_node):
            yield each
            yield from each.descendants()


def nested(events: Iterable[Event]) -> dict[int, Event]:
    """For each thread, a root whose descendants are its events, each under the one around it."""
    by_thread: dict[int, list[Event]] = {}
    for event in sorted(events, key=lambda each: (_on_host(each)[0], -_on_host(each)[1])):
        fresh = replace(event, children_node=[], device_node=[])
        by_thread.setdefault(event.thread_id, []).append(fresh)
    roots = {}
    for thread, own in by_thread.items():
        times = _on_host(own[0])[0], max(_on_host(each)[1] for each in own)
        roots[thread] = Event(TracerEventType.UserDefined, "root node", *times, thread_id=thread)
        around = [roots[thread]]
        for event in own:
            while _on_host(event)[1] > around[-1].end_ns:
                around.pop()
            if event.stream:
                around[-1].device_node.append(event)
            else:
                around[-1].children_node.append(event)
                around.append(event)
    return roots


def _on_host(event: Event) -> tuple[int, int]:
    return (event.launch_ns, event.launch_ns) if event.stream else (event.start_ns, event.end_ns)


class Recording:
    """Collects every thread's events, from when it is made until it is closed."""

    def __init__(self, keeps_operands: bool) -> None:
        self.events: list[Event] = []
        self.start_ns, self._keeps_operands = perf_counter_ns(), keeps_operands
        _open_recordings.append(self)
        timing.listeners.append(self._hear)

    def close(self) -> None:
        timing.listeners.remove(self._hear)
        _open_recordings.remove(self)

    def _hear(self, span: timing.Span) -> None:
        kept = span if self._keeps_operands else span._replace(operands="")
        self.events.append(Event(TracerEventType.Operator, *kept))


_open_recordings: list[Recording] = []


class RecordEvent:
    """Names a stretch of code in the profile: a `with` block, a function, or `begin` to `end`."""

    def __init__(
        self, name: str, event_type: TracerEventType = TracerEventType.PythonUserDefined
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"name must be a str, got {type(name).__name__}")
        if not isinstance(event_type, TracerEventType):
            raise TypeError(f"event_type must be a TracerEventType, got {event_type!r}")
        self.name, self.event_type = name, event_type
        self._starts: list[tuple[int, str]] = []

    def begin(self) -> None:
        """Starts the event. Code that is being recorded does not run yet, and so has none."""
        if _open_recordings and not active_mode().is_recording:
            self._starts.append((perf_counter_ns(), user_line()))

    def end(self) -> None:
        """Ends the event. A recording keeps only the events that lie wholly inside it."""
        if self._starts and not active_mode().is_recording:
            start, location = self._starts.pop()
            event = Event(self.event_type, self.name, start, perf_counter_ns(), location)
            for recording in _open_recordings:
                if recording.start_ns <= start:
                    recording.events.append(event)

    def __enter__(self) -> Self:
        self.begin()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            # An event for each call, since threads may be in the function together.
            with RecordEvent(self.name, self.event_type):
                return function(*args, **kwargs)

        return cast(_Function, timed)
