"""`paddle.profiler`: the time of each op, as tables and as a Chrome trace."""

from oarlock.profiler.events import RecordEvent, TracerEventType
from oarlock.profiler.profiler import Profiler, ProfilerTarget, export_chrome_tracing
from oarlock.profiler.schedules import ProfilerState, make_scheduler
from oarlock.profiler.tables import SortedKeys, SummaryView
from oarlock.profiler.traces import load_profiler_result

__all__ = [
    "Profiler",
    "ProfilerState",
    "ProfilerTarget",
    "RecordEvent",
    "SortedKeys",
    "SummaryView",
    "TracerEventType",
    "export_chrome_tracing",
    "load_profiler_result",
    "make_scheduler",
]
