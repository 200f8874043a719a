"""Draws the captured step's speed over the fastest peer's."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.results import Record
from benchmarks.speed import fastest_peer

WIN, LOSS = "#2a6f97", "#c8553d"


def draw(records: list[Record], path: Path) -> None:
    peers = [fastest_peer(each) for each in records]
    gains, places = [each["gain"] for each in peers], range(len(records))
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(records)), layout="constrained")
    axes = figure.subplots()
    axes.barh(places, gains, 0.7, color=[WIN if each >= 1 else LOSS for each in gains])
    axes.set_yticks(places, [f"{each['workload']}, {each['dtype']}" for each in records])
    axes.axvline(1, color="black", linewidth=1, label="the fastest peer")
    labels = [f"{each['gain']:.2f}x {', '.join(each['name'].split(', ')[:2])}" for each in peers]
    axes.secondary_yaxis("right").set_yticks(places, labels)
    axes.set(xlabel="Times as fast as the fastest peer; red is slower", xlim=0)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", frameon=False)
    figure.savefig(path, dpi=110)
