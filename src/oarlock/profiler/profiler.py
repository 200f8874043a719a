"""The profiler, which follows a schedule from step to step."""

from __future__ import annotations

import enum
import os
import socket
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from time import perf_counter_ns
from typing import Self

from oarlock.core.backends import GPU
from oarlock.core.errors import checked_number, warn
from oarlock.core.places import torch_device
from oarlock.profiler.events import Event, Recording, TracerEventType
from oarlock.profiler.kernels import KernelRecording
from oarlock.profiler.schedules import ProfilerState, Scheduler, as_scheduler
from oarlock.profiler.tables import SortedKeys, Summary, SummaryView
from oarlock.profiler.traces import ProfilerResult, check_format

_RECORDING_STATES = (ProfilerState.RECORD, ProfilerState.RECORD_AND_RETURN)


class ProfilerTarget(enum.Enum):
    """Whose time to record. The CPU's always is, and a GPU's can be."""

    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM_DEVICE = 3


def export_chrome_tracing(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[Profiler], None]:
    """An `on_trace_ready` that writes each recording to a new file in the folder `dir_name`."""
    folder = Path(dir_name)
    if worker_name and os.path.basename(worker_name) != worker_name:
        raise ValueError(f"worker_name starts a file's name, and cannot be a path: {worker_name!r}")

    def export(profiler: Profiler) -> None:
        worker = worker_name or f"host_{socket.gethostname()}pid_{os.getpid()}"
        now = datetime.now().strftime("%Y_%m_%d_%H_%M_%S_%f")
        profiler.export(folder / f"{worker}_time_{now}.paddle_trace.json")

    return export


class Profiler:
    """Records each op's time in the steps that `scheduler` picks, by default all.

    `on_trace_ready(profiler)` is called at the end of each recording, and by default writes a
    Chrome trace in `profiler_log/`. `timer_only` records nothing but what `step_info` needs.
    """

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Scheduler | tuple[int, int] | None = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
        emit_nvtx: bool = False,
        custom_device_types: Sequence[str] = (),
        with_flops: bool = False,
    ) -> None:
        if on_trace_ready is not None and not callable(on_trace_ready):
            raise TypeError(f"on_trace_ready must be a function, got {on_trace_ready!r}")
        self.scheduler = as_scheduler(scheduler)
        self._records_gpu = not timer_only and _has_gpu(targets)
        self._kernels: KernelRecording | None = None
        if not timer_only:
            _warn_of(
                profile_memory=profile_memory,
                emit_nvtx=emit_nvtx,
                custom_device_types=custom_device_types,
                with_flops=with_flops,
            )
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("profiler_log")
        self.record_shapes, self.timer_only = record_shapes, timer_only
        self.step_num, self.current_state = 0, ProfilerState.CLOSED
        self.profiler_result: ProfilerResult | None = None
        self._recording: Recording | None = None
        self._step_start: int | None = None
        self._speed = _Speed()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begins the first step, unless it has begun."""
        if self._step_start is None:
            self._begin_step(self._state_in(self.step_num))

    def stop(self) -> None:
        """Ends the recording, if there is one."""
        if self._step_start is not None:
            self._end_step(self._step_start)
            self._step_start, self.current_state = None, ProfilerState.CLOSED
            self._deliver()

    def step(self, num_samples: int | None = None) -> None:
        """Ends a step, which handled so many samples, and begins the next."""
        if self._step_start is None:
            warn("the profiler is not running: call start() before step()")
            return
        if num_samples is not None:
            checked_number("num_samples", num_samples, at_least=0)
        state = self._state_in(self.step_num + 1)
        self._speed.add(self._end_step(self._step_start), num_samples)
        self.step_num += 1
        try:
            if self.current_state is not ProfilerState.RECORD or state not in _RECORDING_STATES:
                self._deliver()
        finally:
            if self._step_start is not None:  # `on_trace_ready` may have called `stop`.
                self._begin_step(state)

    def step_info(self, unit: str | None = None) -> str:
        """The mean time and the rate of the steps since the last call. `unit` names the samples."""
        speed, self._speed = self._speed, _Speed()
        return speed.described(unit or "samples")

    def export(self, path: str | os.PathLike[str] = "", format: str = "json") -> None:
        """Writes the latest finished recording as a Chrome trace."""
        check_format(format)
        if trace := self._finished("export"):
            trace.save(path)

    def summary(
        self,
        sorted_by: SortedKeys = SortedKeys.CPUTotal,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: str = "ms",
        views: SummaryView | list[SummaryView] | None = None,
    ) -> None:
        """Prints the latest finished recording's tables. `op_detail` splits each op by line."""
        if not isinstance(views, list | tuple):
            views = [] if views is None else [views]
        summary = Summary(sorted_by, op_detail, thread_sep, time_unit, views)
        if trace := self._finished("summarise"):
            summary.show(trace.events)

    def _state_in(self, step: int) -> ProfilerState:
        state = ProfilerState.CLOSED if self.timer_only else self.scheduler(step)
        if not isinstance(state, ProfilerState):
            raise TypeError(f"scheduler must return a ProfilerState, got {state!r} for step {step}")
        return state

    def _begin_step(self, state: ProfilerState) -> None:
        if state in _RECORDING_STATES and self._recording is None:
            self._kernels = KernelRecording() if self._records_gpu else None
            self._recording = Recording(self.record_shapes)
        self.current_state, self._step_start = state, perf_counter_ns()

    def _end_step(self, start: int) -> int:
        """Adds the step's event to the recording, if there is one, and returns its nanoseconds."""
        name = f"ProfileStep#{self.step_num}"
        event = Event(TracerEventType.ProfileStep, name, start, perf_counter_ns())
        if self._recording is not None:
            self._recording.events.append(event)
        return event.duration_ns

    def _deliver(self) -> None:
        """Closes the recording, if there is one, and hands it to `on_trace_ready`."""
        recording, self._recording = self._recording, None
        if recording is not None:
            recording.close()
            if self._kernels is not None:
                recording.events += self._kernels.close()
            self.profiler_result = ProfilerResult(recording.events, os.getpid())
            self.on_trace_ready(self)

    def _finished(self, action: str) -> ProfilerResult | None:
        if self.profiler_result is None:
            cause = "timer_only is set" if self.timer_only else "no recording has ended yet"
            warn(f"the profiler has nothing to {action}: {cause}")
        return self.profiler_result


class _Speed:
    """Totals over some steps."""

    def __init__(self) -> None:
        self.steps, self.seconds = 0, 0.0
        self.samples: int | None = 0  # None once a step has not said.

    def add(self, nanoseconds: int, samples: int | None) -> None:
        self.steps += 1
        self.seconds += max(nanoseconds, 1) / 1e9
        self.samples = None if samples is None or self.samples is None else self.samples + samples

    def described(self, unit: str) -> str:
        if not self.steps:
            return ""
        count, unit = (self.steps, "steps") if self.samples is None else (self.samples, unit)
        rate = f"{count / self.seconds:.3f} {unit}/s"
        return f" batch_cost: {self.seconds / self.steps:.5f} s ips: {rate}"


def _has_gpu(targets: Iterable[ProfilerTarget] | None) -> bool:
    """Whether to record a GPU's kernels. By default, they are if it is the current device."""
    if not (targets := list(targets or ())):
        return torch_device().type == GPU.torch_type
    present = [ProfilerTarget.CPU, *([ProfilerTarget.GPU] if GPU.count() else [])]
    for target in targets:
        if not isinstance(target, ProfilerTarget):
            raise TypeError(f"targets must hold ProfilerTargets, got {target!r}")
        if target not in present:
            warn(f"{target} records nothing here: the targets are {', '.join(map(str, present))}")
    return ProfilerTarget.GPU in targets and ProfilerTarget.GPU in present


def _warn_of(**options: object) -> None:
    for name, value in options.items():
        if value:
            warn(f"{name}={value!r} adds nothing to what this profiler records")
