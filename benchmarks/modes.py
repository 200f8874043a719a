"""Eager mode against the peers in float32, our other modes against it, and the state formats."""

from __future__ import annotations

import compileall
import itertools
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.pages import at_most, milliseconds, outcome, row
from benchmarks.peers import Screen
from benchmarks.race import (
    ROOT,
    Contender,
    alternate,
    output_of,
    race,
    ratio,
    seconds,
    started,
)
from benchmarks.results import HALVES, Options, Record, median_ms
from benchmarks.workloads import IMAGE_WORKLOADS, MOBILE_BATCHES

# For each workload and dtype, the most of PyTorch's float32 time that eager mode should take.
EAGER_TARGETS: dict[str, dict[str, float]] = {
    **{name: {"float32": 1.0} for name in MOBILE_BATCHES},
    "gpt": dict.fromkeys(("float32", *HALVES), 1.0),
    "resnet": dict.fromkeys(("float32", *HALVES), 1.0),
    "mlp": {"float32": 1.0},
    "recsys": {"float32": 1 / 1.5},
    "step": dict.fromkeys(HALVES, 1 / 1.5),
}
STATIC_WORKLOADS = ("gpt", "resnet", "mlp")
MOMENTS = ("float32", "float16", "bfloat16", "int8", "int4")
MASTERS = ("float32", "residual", "stochastic")
# The first pair is the default, which the eager table has.
STATE_FORMATS = list(itertools.product(MOMENTS, MASTERS))[1:]
# Each peer, and the dtypes of weights that it is tried with.
STEP_PEERS = {
    "torch": ("float32",),
    "bitsandbytes": ("float32", "bfloat16"),
    "torchao": ("float32", "bfloat16"),
}
INT8_GAIN = 15
SAVED_BYTES_TARGET, IMPORT_TARGET = 0.65, 0.3


def _either_way(*frameworks: str, dtype: str = "float32") -> list[Contender]:
    return [Contender(each, dtype, is_tuned) for each in frameworks for is_tuned in (True, False)]


def _race_with_best(
    workload: str, ours: list[Contender], peers: dict[str, list[Contender]], rounds: int
) -> tuple[list[list[float]], dict[str, list[float]]]:
    """The times of each of `ours`, and of each peer's fastest variant."""
    with ExitStack() as stack:
        best = []
        for variants in peers.values():
            screen = Screen(stack, workload, places=1)
            screen.enter(variants)
            best.append(screen.leaders[0])
        runners = best + started(stack, [(workload, each) for each in ours])
        times = [*map(seconds, alternate(runners, rounds))]
    return times[len(peers) :], dict(zip(peers, times, strict=False))


def eager(options: Options) -> Iterator[Record]:
    for workload, targets in EAGER_TARGETS.items():
        ours = [Contender("oarlock", dtype) for dtype in options.among([*targets])]
        if not ours:
            continue
        peers = {"torch": _either_way("torch", *(["compile"] if workload == "recsys" else []))}
        if workload in IMAGE_WORKLOADS:
            peers["torch"] = [
                Contender("torch", "float32", True, x) for x in ((), ("channels last",))
            ]
        # Paddle has no working loss scaler on a CPU, so it has no `step`.
        if workload not in ("step", *MOBILE_BATCHES):
            peers["paddle"] = _either_way("paddle")
        our_times, theirs = _race_with_best(workload, ours, peers, options.rounds)
        for contender, times in zip(ours, our_times, strict=True):
            yield {
                "workload": workload,
                "dtype": contender.dtype,
                "ms": median_ms(times),
                "peers": {name: median_ms(each) for name, each in theirs.items()},
                "share": round(ratio(times, theirs["torch"]), 3),
            }


def eager_table(records: list[Record]) -> Iterator[str]:
    yield "| Workload | Our dtype | Oarlock, ms | PyTorch, ms | Paddle, ms | Ratio | Target |"
    yield "|---|---|--:|--:|--:|--:|---|"
    for each in records:
        times = each["ms"], each["peers"]["torch"], each["peers"].get("paddle")
        yield row(
            *(each["workload"], each["dtype"]),
            *("" if time is None else milliseconds(time) for time in times),
            f"{each['share']:.2f}",
            at_most(each["share"], EAGER_TARGETS[each["workload"]][each["dtype"]]),
        )


def static(options: Options) -> Iterator[Record]:
    for workload in STATIC_WORKLOADS:
        for dtype in options.among([*EAGER_TARGETS[workload]]):
            modes = [Contender(mode, dtype) for mode in ("oarlock", "static", "captured")]
            eager, static, captured = race(workload, modes, options.rounds).values()
            yield {
                "workload": workload,
                "dtype": dtype,
                "ms": median_ms(eager),
                "static": round(ratio(static, eager), 3),
                "captured": round(ratio(captured, eager), 3),
            }


def static_table(records: list[Record]) -> Iterator[str]:
    yield "| Workload | Dtype | Eager, ms | Static graph | Target | Captured step |"
    yield "|---|---|--:|--:|---|--:|"
    for each in records:
        figures = f"{each['static']:.2f}", at_most(each["static"], 1.0), f"{each['captured']:.2f}"
        yield row(each["workload"], each["dtype"], milliseconds(each["ms"]), *figures)


def formats(options: Options) -> Iterator[Record]:
    ours = [Contender("oarlock", ",".join(("bfloat16", *each))) for each in STATE_FORMATS]
    peers = {
        name: [each for dtype in dtypes for each in _either_way(name, dtype=dtype)]
        for name, dtypes in STEP_PEERS.items()
    }
    our_times, theirs = _race_with_best("step", ours, peers, options.rounds)
    for (moments, masters), times in zip(STATE_FORMATS, our_times, strict=True):
        gains = {name: round(ratio(each, times), 3) for name, each in theirs.items()}
        yield {"moments": moments, "masters": masters, "ms": median_ms(times), "gains": gains}


def formats_table(records: list[Record]) -> Iterator[str]:
    yield row("Moments", "Masters", "ms", *(f"Times as fast as {x}" for x in STEP_PEERS), "Targets")
    yield "|---|---|--:|--:|--:|--:|---|"
    for each in records:
        gains = [each["gains"][name] for name in STEP_PEERS]
        is_met = gains[0] > 1 and (each["moments"] != "int8" or min(gains[1:]) >= INT8_GAIN)
        figures = milliseconds(each["ms"]), *(f"{gain:.1f}" for gain in gains)
        yield row(each["moments"], each["masters"], *figures, outcome(is_met))


def _figure_from(*arguments: str) -> float:
    return float(output_of(*arguments))


def overheads(options: Options) -> Iterator[Record]:
    saved = {x: _figure_from("-m", "benchmarks.saved_bytes", x) for x in ("float32", *HALVES)}
    # An installed package has its bytecode, as PyTorch does. An editable one may not.
    compileall.compile_dir(ROOT / "src", quiet=1)
    script = "import time, torch; t = time.time(); import oarlock; print(time.time() - t)"
    importing = [_figure_from("-c", script) for _ in range(options.rounds)]

    def growth(module: str, *sizes: str) -> tuple[float, float]:
        """The milliseconds at the second size, and their ratio to the first's."""
        pairs = [[_figure_from("-m", module, n) for n in sizes] for _ in range(options.rounds)]
        short, long = map(list, zip(*pairs, strict=True))
        return median_ms(long), round(ratio(long, short), 3)

    yield {
        "saved_mib": {dtype: round(each / 2**20, 2) for dtype, each in saved.items()},
        "import_ms": median_ms(importing),
        "planning": growth("benchmarks.long_program", "1000", "10000"),
        "recording": growth("benchmarks.many_parameters", "500", "5000"),
    }


def overheads_table(records: list[Record]) -> Iterator[str]:
    (record,) = records
    yield from ("| Measure | Figure | Target |", "|---|---|---|")
    wide = record["saved_mib"]["float32"]
    for dtype in HALVES:
        narrow = record["saved_mib"][dtype]
        figure = f"{narrow:.1f} MiB, {narrow / wide:.2f} of float32's {wide:.1f} MiB"
        target = at_most(narrow / wide, SAVED_BYTES_TARGET)
        yield row(f"Saved for backward, gpt in {dtype} O2", figure, target)
    extra = record["import_ms"] / 1000
    target = at_most(extra, IMPORT_TARGET, " s")
    yield row("`import oarlock`, after `import torch`", f"{extra:.2f} s", target)
    for key, measure, smaller in (
        ("planning", "Building and planning 10,000 ops", "1,000 ops'"),
        ("recording", "Recording a step of 5,000 parameters", "500 parameters'"),
    ):
        taken, growth = record[key]
        yield row(measure, f"{taken / 1000:.2f} s, {growth:.1f} times {smaller}", "about 10 times")
