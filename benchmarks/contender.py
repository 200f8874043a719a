"""One framework on one workload, in a process of its own.

    python -m benchmarks.contender FRAMEWORK WORKLOAD DTYPE

FRAMEWORK is oarlock, static or captured (Oarlock's other modes), torch, compile (`torch.compile`),
paddle, bitsandbytes or torchao. For Oarlock's `step`, DTYPE may go on with `,MOMENTS,MASTERS`.

For each line of input, which is a number of seconds, it runs steps for about that long and prints
their median time.
"""

from __future__ import annotations

import importlib
import itertools
import statistics
import sys
import time
from collections.abc import Callable

from benchmarks import paddle_api, workloads

WARM_UP_STEPS = 5
BATCHES = 8


def prepared(
    framework: str, workload: str, dtype: str
) -> tuple[Callable[[], None], Callable[[], None]]:
    """What to run before each step, untimed, and the step."""
    if framework in ("torch", "compile", "bitsandbytes", "torchao"):
        from benchmarks import torch_api

        if workload == "step":
            is_plain = framework == "torch"
            return torch_api.optimizer_step() if is_plain else torch_api.step_in_8_bits(framework)
        training = torch_api.Training(workload, is_compiled=framework == "compile")
    elif framework == "static":
        training = paddle_api.StaticTraining(importlib.import_module("oarlock"), workload, dtype)
    elif framework == "captured":
        training = paddle_api.Training(importlib.import_module("oarlock"), workload, dtype, "step")
    else:
        paddle = importlib.import_module(framework)
        if workload == "step":
            return paddle_api.optimizer_step(paddle, *dtype.split(","))
        training = paddle_api.Training(paddle, workload, dtype)
    batches = [[*map(training.tensor, workloads.batch(workload, seed))] for seed in range(BATCHES)]
    cycle = itertools.cycle(batches)
    return lambda: None, lambda: training.step(*next(cycle))


def timed(before: Callable[[], None], step: Callable[[], None]) -> float:
    before()
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    functions = prepared(*sys.argv[1:])
    for _ in range(WARM_UP_STEPS):
        timed(*functions)
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        times = [timed(*functions)]
        while sum(times) < float(line):
            times.append(timed(*functions))
        print(statistics.median(times), file=replies, flush=True)


if __name__ == "__main__":
    main()
