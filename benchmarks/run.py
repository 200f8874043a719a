"""Runs the benchmarks, and rewrites the results in docs/performance.md."""

from __future__ import annotations

import argparse
import compileall
import itertools
import platform
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from benchmarks.pages import outcome, printed, publish, row
from benchmarks.race import CORES, ROOT, Contender, plain_environment, race, ratio

MASTERS = ("float32", "residual", "stochastic")
HALVES = ("bfloat16", "float16")
# For each workload and dtype, the most of PyTorch's float32 time that Oarlock should take.
TARGETS: dict[str, dict[str, float | None]] = {
    "gpt": {"float32": 1.05, "bfloat16": 1.2, "float16": 1.2},
    "resnet": {"float32": 1.05, "bfloat16": 1.2, "float16": 1.2},
    "mlp": {"float32": 1.0},
    "recsys": {"float32": 1 / 1.5},
    "step": dict.fromkeys(HALVES, 1 / 1.5),
}
STATE_FORMATS = [*itertools.product(("float32", "float16", "bfloat16", "int8", "int4"), MASTERS)][
    1:
]
STEP_PEERS, INT8_GAIN = ("torch", "bitsandbytes", "torchao"), 15
STATIC_WORKLOADS = ("gpt", "resnet", "mlp")
SAVED_BYTES_TARGET, IMPORT_TARGET = 0.65, 0.3


def verdict(figure: float, target: float | None, unit: str = "") -> str:
    if target is None:
        return "none"
    return f"at most {target:.2f}{unit}: {outcome(round(figure, 2) <= target)}"


def milliseconds(times: list[float]) -> str:
    value = statistics.median(times) * 1000
    return f"{value:.2f}" if value < 10 else f"{value:.0f}"


def graph_rows(workload: str, rounds: int) -> Iterator[str]:
    dtypes, modes = TARGETS[workload], ("oarlock", "static", "captured")
    times = race(
        workload, [Contender(mode, dtype) for dtype in dtypes for mode in modes], 2 * rounds
    )
    for dtype in dtypes:
        eager, static, captured = (times[Contender(mode, dtype)] for mode in modes)
        share = ratio(static, eager)
        figures = (f"{share:.2f}", verdict(share, 1.0), f"{ratio(captured, eager):.2f}")
        yield row(workload, dtype, milliseconds(eager), *figures)


def fastest(times: dict[Contender, list[float]], *frameworks: str) -> list[float]:
    found = (each for contender, each in times.items() if contender.framework in frameworks)
    return min(found, key=statistics.median)


def format_rows(rounds: int) -> Iterator[str]:
    ours = [Contender("oarlock", ",".join(("bfloat16", *each))) for each in STATE_FORMATS]
    peers = [Contender(each, is_tuned=tuned) for each in STEP_PEERS for tuned in (False, True)]
    times = race("step", peers[:2] + ours + peers[2:], rounds)
    yield row("Moments", "Masters", "ms", *(f"Times as fast as {x}" for x in STEP_PEERS), "Targets")
    yield "|---|---|--:|--:|--:|--:|---|"
    for contender, formats in zip(ours, STATE_FORMATS, strict=True):
        gains = [ratio(fastest(times, each), times[contender]) for each in STEP_PEERS]
        is_met = gains[0] > 1 and (formats[0] != "int8" or min(gains[1:]) >= INT8_GAIN)
        figures = (milliseconds(times[contender]), *(f"{each:.1f}" for each in gains))
        yield row(*formats, *figures, outcome(is_met))


def eager_rows(workload: str, rounds: int) -> Iterator[str]:
    # Paddle has no working loss scaler on a CPU, so it has no `step`.
    peers = ["torch"] if workload == "step" else ["torch", "paddle"]
    peers += ["compile"] if workload == "recsys" else []
    ours = [Contender("oarlock", dtype) for dtype in TARGETS[workload]]
    theirs = [Contender(peer, is_tuned=tuned) for peer in peers for tuned in (False, True)]
    times = race(workload, theirs[:2] + ours + theirs[2:], rounds)
    best = {peer: fastest(times, peer) for peer in peers}
    best["torch"] = fastest(times, "torch", "compile")
    for contender in ours:
        share = ratio(times[contender], best["torch"])
        cells = [
            workload,
            contender.dtype,
            milliseconds(times[contender]),
            milliseconds(best["torch"]),
            milliseconds(best["paddle"]) if "paddle" in best else "",
            f"{share:.2f}",
            verdict(share, TARGETS[workload][contender.dtype]),
        ]
        yield row(*cells)


def output_of(*arguments: str) -> float:
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=ROOT, env=plain_environment(), capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return float(done.stdout)


def other_rows() -> Iterator[str]:
    wide = output_of("-m", "benchmarks.saved_bytes", "float32")
    for dtype in HALVES:
        narrow = output_of("-m", "benchmarks.saved_bytes", dtype)
        figure = (
            f"{narrow / 2**20:.1f} MiB, {narrow / wide:.2f} of float32's {wide / 2**20:.1f} MiB"
        )
        target = verdict(narrow / wide, SAVED_BYTES_TARGET)
        yield f"| Saved for backward, gpt in {dtype} O2 | {figure} | {target} |"
    # An installed package has its bytecode, as PyTorch does. An editable one may not.
    compileall.compile_dir(ROOT / "src", quiet=1)
    script = "import time, torch; t = time.time(); import oarlock; print(time.time() - t)"
    extra = statistics.median(output_of("-c", script) for _ in range(5))
    target = verdict(extra, IMPORT_TARGET, " s")
    yield f"| `import oarlock`, after `import torch` | {extra:.2f} s | {target} |"
    pairs = [
        [output_of("-m", "benchmarks.long_program", n) for n in ("1000", "10000")] for _ in range(5)
    ]
    short, long = map(list, zip(*pairs, strict=True))
    figure = f"{statistics.median(long):.2f} s, {ratio(long, short):.1f} times 1,000 ops'"
    yield row("Building and planning 10,000 ops", figure, "about 10 times")


def machine() -> str:
    import torch

    from oarlock.kernels import host

    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    halves = [name for name in HALVES if host.has_half_arithmetic(getattr(torch, name))]
    return (
        f"{CORES} cores of {model[1] if model else platform.machine()} "
        f"({torch.backends.cpu.get_cpu_capability()}, {' and '.join(halves) or 'no half'} "
        f"arithmetic). PyTorch {version('torch')}, Paddle 3.3.1."
    )


def report(workloads: list[str], rounds: int) -> Iterator[str]:
    yield from (machine(), "")
    yield "| Workload | Our dtype | Oarlock, ms | PyTorch, ms | Paddle, ms | Ratio | Target |"
    yield "|---|---|--:|--:|--:|--:|---|"
    for workload in workloads or TARGETS:
        yield from eager_rows(workload, rounds)
    yield from ("", "| Workload | Dtype | Eager, ms | Static graph | Target | Captured step |")
    yield "|---|---|--:|--:|---|--:|"
    for workload in STATIC_WORKLOADS:
        if workload in (workloads or TARGETS):
            yield from graph_rows(workload, rounds)
    if not workloads:
        yield from ("", "| Measure | Figure | Target |", "|---|---|---|")
        yield from other_rows()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="print only these, and leave the page alone")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--formats", action="store_true", help="time the state formats instead")
    options = parser.parse_args()
    if not TARGETS.keys() >= set(options.workloads) or options.rounds < 1:
        parser.error(f"the workloads are {list(TARGETS)}, and --rounds must be positive")
    if options.formats:
        publish("optimizer-memory.md", "speed", format_rows(options.rounds))
    elif options.workloads:
        printed(report(options.workloads, options.rounds))
    else:
        publish("performance.md", "results", report([], options.rounds))


if __name__ == "__main__":
    main()
