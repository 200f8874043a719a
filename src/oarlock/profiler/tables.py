"""The tables that summarise a recording."""

from __future__ import annotations

import enum
import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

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
_FIGURES: dict[SortedKeys, Callable[[list[int]], float]] = {
    SortedKeys.CPUTotal: sum,
    SortedKeys.CPUAvg: statistics.fmean,
    SortedKeys.CPUMax: max,
    SortedKeys.CPUMin: min,
}
_TITLES = {
    SummaryView.OverView: "Overview",
    SummaryView.OperatorView: "Operators",
    SummaryView.UDFView: "Your events",
}
# Paddle's table of forward, backward and optimization is part of the overview here.
_SHOWN_AS = {SummaryView.ModelView: SummaryView.OverView}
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
        if self.sorted_by not in _FIGURES:
            names = ", ".join(each.name for each in _FIGURES)
            raise ValueError(f"sorted_by must be one of SortedKeys' {names}, got {self.sorted_by}")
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
        threads = _grouped(events, lambda x: f", thread {x.thread_id}" if self.thread_sep else "")
        asked = dict.fromkeys(_SHOWN_AS.get(each, each) for each in self.views or _TITLES)
        views = [each for each in asked if each in _TITLES]
        for thread, own in threads.items():
            for view in views:
                table = self._table(f"{_TITLES[view]}{thread}", self._rows(view, own), whole)
                if table.rows:
                    console.print(table)

    def _rows(self, view: SummaryView, events: list[Event]) -> Iterator[tuple[str, list[Event]]]:
        if view is SummaryView.OverView:
            outermost = (each for root in nested(events).values() for each in _outermost(root))
            yield from self._sorted(outermost, lambda each: each.type.name)
        elif view is SummaryView.UDFView:
            ours = (TracerEventType.Operator, TracerEventType.ProfileStep)
            yield from self._sorted((x for x in events if x.type not in ours), lambda x: x.name)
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
        return sorted(
            _grouped(events, label).items(),
            key=lambda row: _FIGURES[self.sorted_by]([each.duration_ns for each in row[1]]),
            reverse=self.sorted_by is not SortedKeys.CPUMin,
        )

    def _table(self, title: str, rows: Iterable[tuple[str, list[Event]]], whole: int) -> Table:
        headings = ("Calls", "Total", "Mean", "Max", "Min", "Share")
        table = Table(
            Column("Name", overflow="fold"),
            *(Column(each, justify="right", no_wrap=True) for each in headings),
            title=f"{title}, in {self.time_unit}",
            title_justify="left",
            box=box.SIMPLE_HEAD,
        )
        for label, events in rows:
            times = [each.duration_ns for each in events]
            figures = (each(times) / _NANOSECONDS[self.time_unit] for each in _FIGURES.values())
            cells = *(f"{each:.3f}" for each in figures), f"{sum(times) / max(whole, 1):.1%}"
            table.add_row(_as_text(label), str(len(times)), *cells)
        return table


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
