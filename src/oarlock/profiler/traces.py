"""A finished recording, and its file: Chrome's trace format, which Perfetto also opens."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oarlock.checkpoint.atomic import replacing
from oarlock.profiler.events import Event, TracerEventType, nested

_VERSION_KEY = "oarlock_trace_version"
# A trace takes the oldest version that can hold it.
_HOST_ALONE, _WITH_DEVICES = _VERSIONS = 1, 2


class ProfilerResult:
    """The events of one recording."""

    def __init__(self, events: Sequence[Event], process_id: int) -> None:
        self.events, self._process_id = events, process_id

    def get_data(self) -> dict[int, Event]:
        """For each thread, a tree of events: `name`, `start_ns`, `end_ns`, `children_node`.

        `device_node` lists the kernels and copies that an event launched itself.
        """
        return nested(self.events)

    def save(self, path: str | os.PathLike[str], format: str = "json") -> None:
        """Writes a Chrome trace."""
        check_format(format)
        entries = [self._entry(each) for each in self.events]
        version = _WITH_DEVICES if any(each.stream for each in self.events) else _HOST_ALONE
        contents = {"traceEvents": entries, "otherData": {_VERSION_KEY: version}}
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(contents))

    def _entry(self, event: Event) -> dict[str, Any]:
        details: dict[str, Any] = {"location": event.location, "operands": event.operands}
        if event.stream:
            details |= {"thread_id": event.thread_id, "launch_ns": event.launch_ns}
        return {
            "name": event.name,
            "cat": event.type.name,
            "ph": "X",
            "ts": event.start_ns / 1000,
            "dur": event.duration_ns / 1000,
            "pid": self._process_id,
            "tid": event.stream or event.thread_id,
            "args": {key: value for key, value in details.items() if value != ""},
        }


def check_format(format: str) -> None:
    if format != "json":
        raise ValueError(f"format must be 'json', a Chrome trace, got {format!r}")


def load_profiler_result(filename: str | os.PathLike[str]) -> ProfilerResult:
    """Reads a trace that Oarlock's profiler wrote."""
    data, path = Path(filename).read_bytes(), os.fspath(filename)
    try:
        contents = json.loads(data)
        version, entries = contents["otherData"][_VERSION_KEY], contents["traceEvents"]
        if version in _VERSIONS:
            return ProfilerResult(
                [_event(each) for each in entries], entries[0]["pid"] if entries else 0
            )
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path!r} is not a trace from Oarlock's profiler: {error!r}") from None
    raise ValueError(f"{path!r} is a trace of version {version!r}; this Oarlock reads 1 and 2")


def _event(entry: dict[str, Any]) -> Event:
    start, duration = (round(1000 * float(entry[key])) for key in ("ts", "dur"))
    kind, details = TracerEventType[entry["cat"]], entry["args"]
    lane = (
        {"stream": str(entry["tid"])}
        if "launch_ns" in details
        else {"thread_id": int(entry["tid"])}
    )
    return Event(kind, entry["name"], start, start + duration, **lane, **details)
