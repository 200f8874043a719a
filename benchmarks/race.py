"""Times contenders in turns, because a host's speed drifts more than they differ."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
PADDLE_PYTHON = ROOT / ".venv-paddle" / "bin" / "python"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
TUNED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MKL_DEBUG_CPU_TYPE": "5",
    "OMP_NUM_THREADS": str(CORES),
}
SECONDS_PER_TURN = 0.25
# OpenMP threads spin after their last work, on the next contender's cores: Paddle's for 0.2 s.
SECONDS_TO_SETTLE = defaultdict(lambda: 0.02, paddle=0.25)


@dataclass(frozen=True)
class Contender:
    framework: str
    dtype: str = "float32"
    is_tuned: bool = False


def plain_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in TUNED}


def race(workload: str, contenders: list[Contender], rounds: int) -> dict[Contender, list[float]]:
    """Each contender's step time in each round, in seconds."""
    with ExitStack() as stack:
        processes = {each: _start(stack, workload, each) for each in contenders}
        times: dict[Contender, list[float]] = {each: [] for each in contenders}
        for _ in range(rounds):
            for contender, process in processes.items():
                print(SECONDS_PER_TURN, file=process.stdin, flush=True)
                times[contender].append(float(process.stdout.readline()))
                time.sleep(SECONDS_TO_SETTLE[contender.framework])
        return times


def _start(stack: ExitStack, workload: str, contender: Contender) -> subprocess.Popen[str]:
    python = PADDLE_PYTHON if contender.framework == "paddle" else sys.executable
    log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
    process = subprocess.Popen(
        [python, "-m", "benchmarks.contender", contender.framework, workload, contender.dtype],
        cwd=ROOT,
        env=plain_environment() | (TUNED if contender.is_tuned else {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        text=True,
    )
    if stack.enter_context(process).stdout.readline() != "ready\n":
        log.seek(0)
        raise RuntimeError(f"{contender} failed on {workload}:\n{log.read()}")
    return process


def ratio(times: list[float], baseline: list[float]) -> float:
    """The median of the rounds' ratios, in which the host's drift cancels."""
    return statistics.median(ours / theirs for ours, theirs in zip(times, baseline, strict=True))
