"""The two accounts of memory that the benchmarks use: Linux's, and the tensor allocator's."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path


def _status(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def resident_bytes() -> int:
    return _status("VmRSS")


def peak_bytes() -> int:
    """`getrusage` would count the parent's peak too."""
    return _status("VmHWM")


def forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def left_allocated(function: Callable[[], object]) -> int:
    """The bytes of the tensors that a call leaves, whatever holds them. Its result counts."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        result = function()
    del result
    return sum(event.self_cpu_memory_usage for event in recording.events())
