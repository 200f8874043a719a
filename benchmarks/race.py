"""Times contenders in turns, because a host's speed drifts more than they differ."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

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
SECONDS_TO_SETTLE = defaultdict(lambda: 0.02, paddle=0.25, onednn=0.25, ort=0.25)
NAMES = {"torch": "PyTorch eager", "compile": "torch.compile", "jax": "JAX", "paddle": "Paddle"}
NAMES |= {"onednn": "Paddle with oneDNN", "ort": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass(frozen=True)
class Contender:
    framework: str
    dtype: str = "float32"
    is_tuned: bool = False
    settings: tuple[str, ...] = ()

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.dtype, *self.settings, *(["tuned"] if self.is_tuned else [])

    def __str__(self) -> str:
        return ", ".join((NAMES.get(self.framework, self.framework), *self.arguments))


class Turn(NamedTuple):
    """Some steps in a row."""

    seconds: float  # The median step's.
    faults: float  # Pages, in the mean step.
    peak_bytes: int  # The process's so far, above what it held once its framework was imported.


class Runner:
    """A contender's process, which starts at once and then waits for its turns."""

    def __init__(
        self, workload: str, contender: Contender, environment: Mapping[str, str] | None = None
    ) -> None:
        self.workload, self.contender = workload, contender
        python = PADDLE_PYTHON if contender.framework in ("paddle", "onednn") else sys.executable
        arguments = contender.framework, workload, *contender.arguments
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.contender", *arguments],
            cwd=ROOT,
            env={
                **plain_environment(),
                **(TUNED if contender.is_tuned else {}),
                **(environment or {}),
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def reply(self) -> Turn:
        """Waits for one. The first is of the first step alone, and comes unasked."""
        if line := self._process.stdout.readline():
            return Turn(*json.loads(line))
        status = self._process.wait()
        self._log.seek(0)
        raise RuntimeError(
            f"{self.contender} ended with status {status} on {self.workload}:\n{self._log.read()}"
        )

    def turn(self, seconds: float = SECONDS_PER_TURN) -> Turn:
        with suppress(BrokenPipeError):  # `reply` says why.
            print(seconds, file=self._process.stdin, flush=True)
        turn = self.reply()
        time.sleep(SECONDS_TO_SETTLE[self.contender.framework])
        return turn

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
        self._log.close()


def plain_environment() -> dict[str, str]:
    """This one without tuning, and with this checkout ahead of any installed Oarlock."""
    plain = {name: value for name, value in os.environ.items() if name not in TUNED}
    paths = filter(None, [str(ROOT / "src"), plain.get("PYTHONPATH")])
    return plain | {"PYTHONPATH": os.pathsep.join(paths)}


def output_of(*arguments: object, python: Path | str = sys.executable) -> str:
    """What a new process prints."""
    command = [str(each) for each in (python, *arguments)]
    done = subprocess.run(
        command, cwd=ROOT, env=plain_environment(), capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def started(stack: ExitStack, entries: Iterable[tuple[str, Contender]]) -> list[Runner]:
    """A ready runner for each workload and contender. Starting is serial work, so some overlap."""
    runners: list[Runner] = []
    for entry in entries:
        if len(runners) >= CORES:
            runners[-CORES].reply()
        runners.append(stack.enter_context(closing(Runner(*entry))))
    for runner in runners[-CORES:]:
        runner.reply()
    return runners


def alternate(runners: Sequence[Runner], rounds: int) -> list[list[Turn]]:
    """Each runner's turn in each round."""
    by_round = [[runner.turn() for runner in runners] for _ in range(rounds)]
    return [list(turns) for turns in zip(*by_round, strict=True)]


def seconds(turns: Iterable[Turn]) -> list[float]:
    return [each.seconds for each in turns]


def race(workload: str, contenders: list[Contender], rounds: int) -> dict[Contender, list[float]]:
    """Each contender's step time in each round, in seconds."""
    with ExitStack() as stack:
        turns = alternate(started(stack, [(workload, each) for each in contenders]), rounds)
    return dict(zip(contenders, map(seconds, turns), strict=True))


def ratio(times: list[float], baseline: list[float]) -> float:
    """The median of the rounds' ratios, in which the host's drift cancels."""
    return statistics.median(ours / theirs for ours, theirs in zip(times, baseline, strict=True))
