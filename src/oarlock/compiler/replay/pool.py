"""A device's graphs, and the limits that keep them from taking all its memory."""

from __future__ import annotations

import functools
import threading
import weakref
from dataclasses import dataclass

import torch

from oarlock import backends
from oarlock.compiler.replay.graph import Graph
from oarlock.core import graph_memory
from oarlock.fusion.graphs import Graphs

# A predictor plans its regions in its third run, and new kernels are checked as they first run.
PLAIN_RUNS = 3
MOST_GRAPHS = 32
# A graph gives way to another once the device has had this many calls that it did not serve.
_IDLE_CALLS = 1024
_REPLAYS_WORTH_A_CAPTURE = 16
_BACKOFF = 4


@dataclass(eq=False)
class Seat:
    """What is known of the calls that one graph would serve."""

    graph: Graph | None = None
    why_not: str = f"it is captured after {PLAIN_RUNS} calls with the same shapes and storage"
    patience: int = 0
    runs: int = 0  # Since it last got or lost its graph, or failed to get one.
    last_call: int = 0

    def is_due(self) -> bool:
        return self.runs >= max(self.patience, PLAIN_RUNS)

    def put_off(self, why: str) -> None:
        """Each effort that does not pay makes the next wait longer."""
        has_paid = self.graph is not None and self.runs >= _REPLAYS_WORTH_A_CAPTURE
        self.patience = 0 if has_paid else max(self.patience, PLAIN_RUNS) * _BACKOFF
        self.graph, self.why_not, self.runs = None, why, 0


class Pool:
    """Hold `lock` from copying a call's inputs in until its results are out. A graph belongs to its
    program, and goes with it."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs, self.lock = graphs, threading.RLock()
        self.calls = 0
        self._seats: weakref.WeakSet[Seat] = weakref.WeakSet()
        self._bytes = 0
        graph_memory.releasers.append(lambda: self.clear("empty_cache() dropped its graph"))

    def add(self, seat: Seat, graph: Graph, size: int) -> None:
        self._bytes = size + (self._bytes if self._seats else 0)
        seat.graph, seat.runs = graph, 0
        self._seats.add(seat)

    def has_seat(self) -> bool:
        if len(self._seats) >= MOST_GRAPHS:
            idlest = min(self._seats, key=lambda each: each.last_call)
            if self.calls - idlest.last_call >= _IDLE_CALLS:
                self._seats.remove(idlest)
                idlest.put_off("its graph gave way to another")
        return len(self._seats) < MOST_GRAPHS

    def make_room(self) -> None:
        """Before a run that is no replay. That may need as much again as the pool has."""
        if self._seats and 2 * self._bytes > self.graphs.usage().spare:
            self.clear("other calls needed its graph's memory")

    def clear(self, why: str) -> None:
        with self.lock:
            if self._seats:
                while self._seats:
                    self._seats.pop().put_off(why)
                self.graphs.trim()


@functools.cache
def pool_of(device: torch.device) -> Pool | None:
    graphs = backends.graphs_for(device)
    return None if graphs is None else Pool(graphs)
