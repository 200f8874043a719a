"""Prints the bytes that gpt's forward pass leaves allocated for backward.

    python -m benchmarks.saved_bytes DTYPE

It adds up the allocator's own events, so it counts a tensor whatever holds it.
"""

from __future__ import annotations

import sys

from torch.profiler import ProfilerActivity, profile

import oarlock
from benchmarks import paddle_api, workloads


def saved_bytes(dtype: str) -> int:
    training = paddle_api.Training(oarlock, "gpt", dtype)
    batch = [*map(training.tensor, workloads.batch("gpt", 0))]
    training.step(*batch)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        loss = training.loss(*batch)
    loss.backward()
    return sum(event.self_cpu_memory_usage for event in recording.events())


if __name__ == "__main__":
    print(saved_bytes(sys.argv[1]))
