"""The figures as tables, each beside its target."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.gpu.contenders import COPY, FLOAT8, FORMATS, OURS, PEER, REPLAYED
from benchmarks.gpu.heats import Figures
from benchmarks.gpu.workloads import FULL, Language, Workload
from benchmarks.pages import milliseconds, outcome, row

SPEED, TOKENS, MEMORY, FIRST_STEP, BANDWIDTH = 1.1, 470_000, 0.7, 0.5, 0.8
FLOAT8_SPEED = 1.25
LARGE_BATCH = "GPT-2 small, large batch"
# By workload and contender.
Results = Mapping[tuple[str, str], Figures]


def report(workloads: Mapping[str, Workload], results: Results) -> Iterator[str]:
    yield row("Workload", "Measure", "Figure", "Target")
    yield row(*["---"] * 4)
    for name, measure, figure, target, *is_limit in _measures(workloads, results):
        yield _judged(name, measure, figure, target if workloads is FULL else None, *is_limit)
    yield ""
    times = "Step, ms", "First step, s", "First three, s"
    yield row("Workload", "Batch", "Contender", *times, "Peak, GB", "Last loss")
    yield row(*["---"] * 8)
    for (name, contender), x in results.items():
        step = "" if x.step is None else milliseconds(1000 * x.step)
        cells = map(_shown, (x.first_step, x.first_three, _over(x.peak_bytes, 1e9), x.loss))
        yield row(name, " x ".join(map(str, workloads[name].shape)), contender, step, *cells)
    for (name, contender), x in results.items():
        for remark in x.remarks:
            yield f"\n{name}, {contender}: {remark}"
        if x.failure:
            yield f"\n{name}, {contender}, failed:\n\n```text\n{x.failure.strip()}\n```"


def _measures(workloads: Mapping[str, Workload], results: Results) -> Iterator[tuple[Any, ...]]:
    """The arguments of `_judged`, for each row."""
    for (name, contender), x in results.items():
        peer, workload = results.get((name, PEER)), workloads[name]
        if peer and contender in (OURS, REPLAYED):
            yield (name, f"{contender}: speed over {PEER}'s", _over(peer.step, x.step), SPEED)
            if isinstance(workload, Language):
                share = _over(x.peak_bytes, peer.peak_bytes)
                yield name, f"{contender}: peak memory over its", share, MEMORY, True
            if contender == OURS:
                share = _over(x.first_step, peer.first_step)
                yield name, f"{contender}: first step over its", share, FIRST_STEP, True
        elif name == LARGE_BATCH:
            rate = _over(math.prod(workload.shape), x.step)
            yield name, f"{contender}: tokens a second", rate, TOKENS
        elif contender in FLOAT8:
            speed = _over(results[name, OURS].step, x.step)
            yield name, f"{contender}: speed over our bfloat16 step's", speed, FLOAT8_SPEED
        elif contender in FORMATS:
            copy = results[name, COPY]
            share = _over(_over(x.moved_bytes, x.step), _over(copy.moved_bytes, copy.step))
            target = BANDWIDTH if contender == next(iter(FORMATS)) else None
            yield name, f"Optimizer, {contender}: bandwidth over a copy's", share, target


def _judged(
    name: str, measure: str, figure: float | None, target: float | None, is_limit: bool = False
) -> str:
    if figure is None:
        return row(name, measure, "not measured", "")
    verdict = ""
    if target is not None:
        is_met = figure <= target if is_limit else figure >= target
        verdict = f"at {'most' if is_limit else 'least'} {target:,}: {outcome(is_met)}"
    return row(name, measure, _shown(figure, ",.3f" if figure < 100 else ",.0f"), verdict)


def _over(first: float | None, second: float | None) -> float | None:
    return None if first is None or not second else first / second


def _shown(figure: float | None, form: str = ".2f") -> str:
    return "" if figure is None else format(figure, form)
