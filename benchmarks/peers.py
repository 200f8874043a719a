"""Finds the peers worth racing, by trying each framework, dtype and setting for a few steps."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from benchmarks import peak
from benchmarks.race import Contender, Runner, alternate, seconds, started
from benchmarks.workloads import IMAGE_WORKLOADS, MOBILE_BATCHES

FRAMEWORKS = ("torch", "compile", "jax", "paddle")
# Each contender of a heat holds its model and state, so heats are small.
NEWCOMERS_PER_HEAT, ROUNDS_PER_HEAT = 2, 2


class Screen:
    """Heats, in which newcomers alternate with the leaders so far. Only leaders keep running."""

    def __init__(self, stack: ExitStack, workload: str, places: int) -> None:
        self.stack, self.workload, self.places = stack, workload, places
        # The fastest `places`, in order, and then the fastest in float32 if it is not among them.
        self.leaders: list[Runner] = []
        # Each contender's better turn, in the last heat that it ran.
        self.seconds: dict[Contender, float] = {}

    def enter(self, contenders: Iterable[Contender]) -> None:
        waiting = [each for each in dict.fromkeys(contenders) if each not in self.seconds]
        for start in range(0, len(waiting), NEWCOMERS_PER_HEAT):
            self._heat(waiting[start : start + NEWCOMERS_PER_HEAT])

    def winners(self) -> list[Runner]:
        """The fastest, and the fastest in float32."""
        return _selected(self.leaders, places=1)

    def _heat(self, newcomers: list[Contender]) -> None:
        runners = self.leaders + started(self.stack, [(self.workload, each) for each in newcomers])
        for runner, turns in zip(runners, alternate(runners, ROUNDS_PER_HEAT), strict=True):
            self.seconds[runner.contender] = min(seconds(turns))
        for each in newcomers:
            print(f"{self.workload}: {1e3 * self.seconds[each]:.2f} ms, {each}", file=sys.stderr)
        runners.sort(key=lambda each: self.seconds[each.contender])
        self.leaders = _selected(runners, self.places)
        for runner in set(runners) - set(self.leaders):
            runner.close()


def _selected(ranking: list[Runner], places: int) -> list[Runner]:
    in_float32 = [each for each in ranking if each.contender.dtype == "float32"]
    return list(dict.fromkeys(ranking[:places] + in_float32[:1]))


def candidates(workload: str) -> Iterator[Contender]:
    """Each framework in each dtype, at the settings that are usually its best."""
    # Without half arithmetic, PyTorch's half step takes up to 40 times as long. XLA widens.
    has_bfloat16 = not peak.features().isdisjoint({"avx512bf16", "amx-bf16", "bf16"})
    layout = ("channels last",) if workload in IMAGE_WORKLOADS else ()
    for dtype in ("float32", "bfloat16"):
        if dtype == "float32" or has_bfloat16:
            yield Contender("torch", dtype, True, layout)
            yield Contender("compile", dtype, True, layout)
        if workload not in MOBILE_BATCHES:  # Those are not written in JAX.
            yield Contender("jax", dtype, True)
    # SparseAdam has no masters.
    if has_bfloat16 and workload != "recsys":
        yield Contender("torch", "bfloat16", True, (*layout, "masters"))
    yield Contender("paddle", "float32", True)


def variations(workload: str, peer: Contender, is_best: bool) -> Iterator[Contender]:
    """The peer with one setting changed. Only the best is given one that must be compiled."""
    yield replace(peer, is_tuned=not peer.is_tuned)
    # Inductor chooses its own layouts.
    if peer.framework == "torch" and "channels last" in peer.settings:
        others = tuple(each for each in peer.settings if each != "channels last")
        yield replace(peer, settings=others)
    # Inductor takes no sparse gradient, and the mobile networks' updates are a hundredth of a step.
    if peer.framework == "compile" and is_best and workload not in ("recsys", *MOBILE_BATCHES):
        yield replace(peer, settings=(*peer.settings, "compiled update"))


def fastest(stack: ExitStack, workload: str, first: Sequence[Contender], places: int) -> Screen:
    """Screens `first`, and then the variations of the best of them, and of the best in float32."""
    screen = Screen(stack, workload, places)
    screen.enter(first)
    best = [each.contender for each in screen.winners()]
    screen.enter(each for peer in best for each in variations(workload, peer, peer == best[0]))
    return screen


def is_chosen(peer: Contender, choices: Sequence[str]) -> bool:
    """A choice is a framework, or `framework:dtype`."""
    return peer.framework in choices or f"{peer.framework}:{peer.dtype}" in choices
