"""Runs contenders in processes of their own. They warm up together, and are then timed in turns.

So each starts with empty caches, has a peak of memory of its own, and fails alone.
"""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import os
import statistics
import tempfile
import time
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import oarlock as paddle
from benchmarks.gpu.contenders import CONTENDERS, Contender
from benchmarks.gpu.workloads import Images, Workload
from oarlock.core.errors import OarlockWarning

_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "OARLOCK_CACHE_DIR")
_SECONDS_TO_ANSWER = 20
# A fork of a process that has imported everything, and has not touched the GPU.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__])


@dataclass
class Figures:
    """What is known of one contender on one workload. Times are by the wall clock, in seconds."""

    first_step: float | None = None
    first_three: float | None = None  # A later step may record or compile again.
    peak_bytes: int | None = None
    moved_bytes: int = 0
    loss: float | None = None
    turns: list[float] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failure: str | None = None

    @property
    def step(self) -> float | None:
        return statistics.median(self.turns) if self.turns and not self.failure else None


@dataclass(frozen=True)
class Heat:
    """`rounds` turns of about `seconds_a_turn` each."""

    device: str
    rounds: int
    seconds_a_turn: float

    def run(self, entries: Sequence[tuple[Workload, str, Figures]], patience: float) -> None:
        """Fills in the figures. One that is not warm after `patience` seconds is left behind."""
        ready_by = time.monotonic() + patience
        with contextlib.ExitStack() as stack:
            lanes = [_Lane(stack, self.device, *each) for each in entries]
            for lane in lanes:
                lane.await_warmth(ready_by)
            # They take turns, as a GPU's clock follows its temperature.
            for _ in range(self.rounds):
                for lane in lanes:
                    lane.take_turn(self.seconds_a_turn)


class _Lane:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        device: str,
        workload: Workload,
        contender: str,
        figures: Figures,
    ) -> None:
        self._figures = figures
        caches = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._pipe, theirs = _PROCESSES.Pipe()
        arguments = theirs, caches, device, workload, contender
        self._process = _PROCESSES.Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()
        stack.callback(self._end)

    def await_warmth(self, deadline: float) -> None:
        self._hear(deadline, "its first step had not ended when its time ran out")
        self._hear(deadline, "it was not warm when its time ran out")

    def take_turn(self, seconds: float) -> None:
        if not self._figures.failure:
            with contextlib.suppress(OSError):  # It has died, which is heard next.
                self._pipe.send(seconds)
            self._hear(time.monotonic() + _SECONDS_TO_ANSWER, "it stopped answering")

    def _hear(self, deadline: float, if_late: str) -> None:
        if self._figures.failure:
            return
        try:
            is_in_time = self._pipe.poll(max(deadline - time.monotonic(), 0))
            news = vars(self._pipe.recv()) if is_in_time else {"failure": if_late}
        except (EOFError, OSError):
            self._process.join(1)
            news = {"failure": f"its process ended, with status {self._process.exitcode}"}
        vars(self._figures).update(news)
        if self._figures.failure:
            self._end()

    def _end(self) -> None:
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, caches: str, device: str, workload: Workload, name: str) -> None:
    os.environ |= {each: os.path.join(caches, each) for each in _CACHES}
    figures = Figures()
    try:
        with warnings.catch_warnings(record=True) as caught:
            paddle.set_device(device)
            paddle.set_flags({"FLAGS_cudnn_exhaustive_search": isinstance(workload, Images)})
            contender = CONTENDERS[name](workload)
            figures.first_step = _timed(contender, 1, figures)
            pipe.send(figures)
            figures.first_three = figures.first_step + 2 * _timed(contender, 2, figures)
            figures.peak_bytes, figures.moved_bytes = _peak_of(contender), contender.moved_bytes
        fallbacks = [str(each.message) for each in caught if each.category is OarlockWarning]
        figures.remarks = [*contender.remarks(), *dict.fromkeys(fallbacks)]
        pipe.send(figures)
        while seconds := pipe.recv():
            repeats = math.ceil(seconds / _timed(contender, 2, figures))
            figures.turns.append(_timed(contender, repeats, figures))
            pipe.send(figures)
    except Exception:
        figures.failure = traceback.format_exc(-6)
        pipe.send(figures)


def _peak_of(contender: Contender) -> int | None:
    """Taken once nothing is compiled or tried out any more. A graph's tensors count too."""
    if paddle.get_device() == "cpu":
        return contender.settle()
    paddle.device.empty_cache()
    paddle.device.reset_max_memory_allocated()
    contender.settle()
    return paddle.device.max_memory_allocated()


def _timed(contender: Contender, repeats: int, figures: Figures) -> float:
    """The mean time of some steps in a row, with whatever the host adds."""
    paddle.device.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        loss: Any = contender.step()
    paddle.device.synchronize()
    seconds = (time.perf_counter() - start) / repeats
    figures.loss = None if loss is None else float(loss)
    if not math.isfinite(figures.loss or 0):
        raise ArithmeticError(f"it reached a loss of {figures.loss}, so its time means nothing")
    return seconds
