"""Prints the bytes that gpt's forward pass leaves allocated for backward.

python -m benchmarks.saved_bytes DTYPE
"""

from __future__ import annotations

import sys

import oarlock
from benchmarks import paddle_api, workloads
from benchmarks.memory import left_allocated


def saved_bytes(dtype: str) -> int:
    training = paddle_api.Training(oarlock, "gpt", dtype)
    batch = [*map(training.tensor, workloads.batch("gpt", 0))]
    training.step(*batch)
    return left_allocated(lambda: training.loss(*batch))


if __name__ == "__main__":
    print(saved_bytes(sys.argv[1]))
