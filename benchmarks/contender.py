"""One framework on one workload, in a process of its own.

    python -m benchmarks.contender FRAMEWORK WORKLOAD DTYPE [SETTING ...]

FRAMEWORK is oarlock, static or captured (Oarlock's other modes), torch, compile (`torch.compile`),
jax, paddle, bitsandbytes, torchao, or peak (the CPU's). For Oarlock's `step`, DTYPE may go on with
`,MOMENTS,MASTERS`. A SETTING is "tuned", "budget=0.3", or one of `torch_api.Training`'s. For an
engine of `servers`, WORKLOAD is a model's file and the SETTING is its input's shape.

It runs one step. Then for each line of input, which is a number of seconds, it runs steps for about
that long. After each of these it prints a `race.Turn`, as JSON.
"""

from __future__ import annotations

import importlib
import itertools
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import memory, paddle_api, servers, workloads
from benchmarks.race import Turn

WARM_UP_STEPS, MOST_WARM_UP_SECONDS = 5, 1.5
BATCHES = 8
PACKAGES = {"static": "oarlock", "captured": "oarlock", "compile": "torch", "peak": "llvmlite"}
PACKAGES |= servers.PACKAGES


def prepared(
    framework: str, workload: str, dtype: str, *settings: str
) -> tuple[Callable[[], None], Callable[[], None]]:
    """What to run before each step, untimed, and the step."""
    package = imported(framework)
    if framework in servers.PACKAGES:
        return lambda: None, servers.request(framework, workload, dtype, *settings)
    if framework == "peak":
        from benchmarks import peak

        return lambda: None, peak.step(dtype)
    if framework == "jax":
        from benchmarks import jax_api

        package.config.update("jax_cpu_enable_async_dispatch", "tuned" not in settings)
        training = jax_api.Training(workload, dtype)
    elif framework in ("torch", "compile", "bitsandbytes", "torchao"):
        from benchmarks import torch_api

        imported("torch").set_flush_denormal("tuned" in settings)
        if workload == "step":
            return torch_api.optimizer_step(framework, dtype)
        training = torch_api.Training(workload, framework == "compile", dtype, settings)
    elif workload == "step":
        return paddle_api.optimizer_step(package, *dtype.split(","))
    elif framework == "static":
        training = paddle_api.StaticTraining(package, workload, dtype)
    else:
        captures = "step" if framework == "captured" else None
        budget = next((float(x[7:]) for x in settings if x.startswith("budget=")), None)
        training = paddle_api.Training(package, workload, dtype, captures, budget=budget)
    batches = [[*map(training.tensor, workloads.batch(workload, seed))] for seed in range(BATCHES)]
    cycle = itertools.cycle(batches)
    return lambda: None, lambda: training.step(*next(cycle))


def imported(framework: str) -> Any:
    sys.modules["openvino_telemetry"] = None  # It would report each use.
    return importlib.import_module(PACKAGES.get(framework, framework))


def timed(before: Callable[[], None], step: Callable[[], None]) -> float:
    before()
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def page_faults() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    imported(sys.argv[1])
    after_import = memory.resident_bytes()
    functions = prepared(*sys.argv[1:])

    def turn(seconds: float, most_steps: int | None = None) -> Turn:
        faults, times = page_faults(), [timed(*functions)]
        total = times[0]
        while total < seconds and len(times) != most_steps:
            times.append(timed(*functions))
            total += times[-1]
        faults = (page_faults() - faults) / len(times)
        return Turn(statistics.median(times), faults, memory.peak_bytes() - after_import)

    print(json.dumps(turn(0)), file=replies, flush=True)
    for index, line in enumerate(sys.stdin):
        # Not sooner, because several contenders start at once.
        if index == 0:
            turn(MOST_WARM_UP_SECONDS, WARM_UP_STEPS)
        print(json.dumps(turn(float(line))), file=replies, flush=True)


if __name__ == "__main__":
    main()
