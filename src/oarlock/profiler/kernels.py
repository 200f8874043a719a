"""A GPU's kernels and copies, which PyTorch's profiler collects from the driver."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch

from oarlock.core.errors import warn
from oarlock.profiler.events import Event, TracerEventType

# By the categories of PyTorch's traces. Triton launches through the driver.
_TYPES = {
    "kernel": TracerEventType.Kernel,
    "gpu_memcpy": TracerEventType.Memcpy,
    "gpu_memset": TracerEventType.Memset,
}
_LAUNCHES = ("cuda_runtime", "cuda_driver")
# PyTorch has a clock of its own. Ours is read inside an event of this name.
_CLOCK = "oarlock clock"


class KernelRecording:
    """Collects the GPUs' events, from when it is made until it is closed."""

    def __init__(self) -> None:
        # `torch.profiler` wraps this one, and would import PyTorch's compiler.
        self._profile = torch.autograd.profiler.profile(use_device="cuda", use_kineto=True)
        self._profile.__enter__()
        for _ in range(3):  # The first is slow, so its middle says little.
            with torch.profiler.record_function(_CLOCK):
                self._clock_ns = perf_counter_ns()

    def close(self) -> list[Event]:
        """Waits for the work that is queued, so that it is counted."""
        self._profile.__exit__(None, None, None)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            self._profile.export_chrome_trace(str(path))
            entries = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
        if not (events := list(_device_events(entries, self._clock_ns))):
            warn("the profiler saw no GPU kernel: none ran, or PyTorch could not load CUPTI")
        return events


def _device_events(entries: Sequence[dict[str, Any]], clock_ns: int) -> Iterator[Event]:
    def middle(entry: dict[str, Any]) -> float:
        return entry["ts"] + entry["dur"] / 2

    def in_our_time(microseconds: float) -> int:
        return clock_ns + round(1000 * (microseconds - middle(clock)))

    clock = max((each for each in entries if each.get("name") == _CLOCK), key=middle)
    launches = {x["args"].get("correlation"): x for x in entries if x.get("cat") in _LAUNCHES}
    for entry in entries:
        if entry.get("cat") in _TYPES:
            details, start = entry["args"], in_our_time(entry["ts"])
            # What was queued before the recording began has no launch in it.
            launch = launches.get(details.get("correlation"))
            yield Event(
                _TYPES[entry["cat"]],
                entry["name"],
                start,
                start + round(1000 * entry["dur"]),
                thread_id=int((launch or clock)["tid"]),
                stream=f"gpu:{entry['pid']} stream {entry['tid']}",
                launch_ns=clock_ns if launch is None else in_our_time(middle(launch)),
            )
