"""The tables that summarise a recording."""

from __future__ import annotations

import enum
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from oarlock.core.console import writable
from oarlock.core.errors import warn
from oarlock.profiler.events import Event, TracerEventType, nested


class SortedKeys(enum.Enum):
    """What orders a table's rows. The least comes first for a minimum, and otherwise the most."""

    CPUTotal = 0
    CPUAvg = 1
    CPUMax = 2
    CPUMin = 3
    GPUTotal = 4
    GPUAvg = 5
    GPUMax = 6
    GPUMin = 7


class SummaryView(enum.Enum):
    """A table of the summary."""

    DeviceView = 0
    OverView = 1
    ModelView = 2
    DistributedView = 3
    KernelView = 4
    OperatorView = 5
    MemoryView = 6
    MemoryManipulationView = 7
    UDFView = 8


_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# In the order of `SortedKeys`, which lists them for the CPU and then for the GPU.
_FIGURES: tuple[Callable[[list[int]], float], ...] = (sum, statistics.fmean, max, min)
_TITLES = {
    SummaryView.OverView: "Overview",
    SummaryView.OperatorView: "Operators",
    SummaryView.KernelView: "GPU kernels",
    SummaryView.MemoryManipulationView: "GPU copies and fills",
    SummaryView.UDFView: "Your events",
}
# Paddle's tables of the devices and of a step's phases are part of the overview here.
_SHOWN_AS = dict.fromkeys((SummaryView.ModelView, SummaryView.DeviceView), SummaryView.OverView)
_DEVICE_VIEWS = {
    SummaryView.KernelView: (TracerEventType.Kernel,),
    SummaryView.MemoryManipulationView: (TracerEventType.Memcpy, TracerEventType.Memset),
}
# Where the output is not a terminal, no row is folded.
_WIDTH_OF_A_FILE = 1000


@dataclass(frozen=True)
class Summary:
    """The options of `Profiler.summary`, checked, and the tables that they ask for."""

    sorted_by: SortedKeys
    op_detail: bool
    thread_sep: bool
    time_unit: str
    views: Sequence[SummaryView]

    def __post_init__(self) -> None:
        if not isinstance(self.sorted_by, SortedKeys):
            raise ValueError(f"sorted_by must be one of SortedKeys, got {self.sorted_by!r}")
        if self.time_unit not in _NANOSECONDS:
            raise ValueError(f"time_unit must be one of {[*_NANOSECONDS]}, got {self.time_unit!r}")
        for view in self.views:
            if not isinstance(view, SummaryView):
                raise TypeError(f"views must be a SummaryView or a list of them, got {view!r}")
            if _SHOWN_AS.get(view, view) not in _TITLES:
                warn(f"the profiler records nothing for {view.name}")

    def show(self, events: Sequence[Event]) -> None:
        console = Console()
        # In less than 80 columns, rich would cut figures short, with an ellipsis that ASCII lacks.
        console.width = max(console.width, 80) if console.is_terminal else _WIDTH_OF_A_FILE
        whole = max(each.end_ns for each in events) - min(each.start_ns for each in events)
        has_gpu = any(each.stream for each in events)
        threads = _grouped(
            nested(events).values(), lambda x: f", thread {x.thread_id}" if self.thread_sep else ""
        )
        asked = dict.fromkeys(_SHOWN_AS.get(each, each) for each in self.views or _TITLES)
        views = [each for each in asked if each in _TITLES]
        for thread, roots in threads.items():
            for view in views:
                adds_gpu = has_gpu and view not in _DEVICE_VIEWS
                rows = self._rows(view, roots)
                table = self._table(f"{_TITLES[view]}{thread}", rows, whole, adds_gpu)
                if table.rows:
                    console.print(table)

    def _rows(self, view: SummaryView, roots: list[Event]) -> Iterator[tuple[str, list[Event]]]:
        events = [each for root in roots for each in root.descendants()]
        if view is SummaryView.OverView:
            outermost = [each for root in roots for each in _outermost(root)]
            outermost += [each for each in events if each.stream]
            yield from self._sorted(outermost, lambda each: each.type.name)
        elif view in _DEVICE_VIEWS:
            kept = (each for each in events if each.stream and each.type in _DEVICE_VIEWS[view])
            yield from self._sorted(kept, lambda each: each.name)
        elif view is SummaryView.UDFView:
            ours = (TracerEventType.Operator, TracerEventType.ProfileStep)
            kept = (each for each in events if not each.stream and each.type not in ours)
            yield from self._sorted(kept, lambda each: each.name)
        else:
            ops = (each for each in events if each.type is TracerEventType.Operator)
            for name, calls in self._sorted(ops, lambda each: each.name):
                yield name, calls
                if self.op_detail:
                    details = self._sorted(calls, _detail)
                    yield from ((f"  {detail}", some) for detail, some in details if detail)

    def _sorted(
        self, events: Iterable[Event], label: Callable[[Event], str]
    ) -> list[tuple[str, list[Event]]]:
        is_gpu, which = divmod(self.sorted_by.value, len(_FIGURES))
        figure, time = _FIGURES[which], attrgetter("device_ns" if is_gpu else "duration_ns")
        return sorted(
            _grouped(events, label).items(),
            key=lambda row: figure([*map(time, row[1])]),
            reverse=figure is not min,
        )

    def _table(
        self, title: str, rows: Iterable[tuple[str, list[Event]]], whole: int, adds_gpu: bool
    ) -> Table:
        headings = ("Calls", "Total", "Mean", "Max", "Min", "Share", *["GPU total"] * adds_gpu)
        table = Table(
            Column("Name", overflow="fold"),
            *(Column(each, justify="right", no_wrap=True) for each in headings),
            title=f"{title}, in {self.time_unit}",
            title_justify="left",
            box=box.SIMPLE_HEAD,
        )
        for label, events in rows:
            times = [each.duration_ns for each in events]
            cells = [self._time(each(times)) for each in _FIGURES]
            cells.append(f"{sum(times) / max(whole, 1):.1%}")
            if adds_gpu:
                cells.append(self._time(sum(each.device_ns for each in events)))
            table.add_row(_as_text(label), str(len(times)), *cells)
        return table

    def _time(self, nanoseconds: float) -> str:
        return f"{nanoseconds / _NANOSECONDS[self.time_unit]:.3f}"


def _grouped(events: Iterable[Event], label: Callable[[Event], str]) -> dict[str, list[Event]]:
    groups: dict[str, list[Event]] = {}
    for event in events:
        groups.setdefault(label(event), []).append(event)
    return groups


def _outermost(parent: Event, around: frozenset[TracerEventType] = frozenset()) -> Iterator[Event]:
    """The descendants that lie in no event of their own type, so that no time counts twice."""
    for event in parent.children_node:
        if event.type not in around:
            yield event
        yield from _outermost(event, around | {event.type})


def _detail(event: Event) -> str:
    return f"{event.location.removeprefix(os.getcwd() + os.sep)} {event.operands}".strip()


def _as_text(label: str) -> Text:
    """Neither rich nor the terminal may take a name for markup."""
    shown = (each if each.isprintable() else repr(each)[1:-1] for each in label)
    return Text(writable("".join(shown)))
