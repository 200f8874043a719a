"""What a captured step costs besides its steady time: compiling, memory, and growing."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace

from benchmarks.pages import at_most, milliseconds, row
from benchmarks.race import NAMES, Contender, Runner, alternate, race, ratio, seconds, started
from benchmarks.results import HALVES, Options, Record, median_ms
from benchmarks.workloads import MOBILE_BATCHES

FIRST_STEP_TARGET = 0.5
LARGE, BUDGET = "gpt-8x-batch", 0.3
MEMORY_TARGETS = {LARGE: 0.35} | dict.fromkeys(MOBILE_BATCHES, 0.5)
BUDGET_MEMORY_TARGET, BUDGET_TIME_TARGET = 0.2, 1.35
WITH_BUDGET = Contender("captured", "bfloat16", settings=(f"budget={BUDGET}",))
# Ten times the work, and a tenth more for what no longer fits a cache.
SCALING_TARGET, SCALED = 11.0, ("gpt-10x-batch", "gpt-10x-depth")
# Inductor keeps its compiled headers in the temporary folder, whatever its cache's is.
CACHE_VARIABLES = ("OARLOCK_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")
MEMORY_TURNS = 2


def _ours(options: Options, *dtypes: str) -> list[Contender]:
    return [Contender("captured", each) for each in options.among(dtypes)]


def _named(contender: Contender) -> Record:
    return {"framework": NAMES.get(contender.framework, "Oarlock"), "dtype": contender.dtype}


def _verdict(record: Record, target: float) -> str:
    return at_most(record["share"], target) if record["framework"] == "Oarlock" else ""


def _first_steps(contender: Contender) -> Iterator[float]:
    """Its seconds in a new process with empty caches, and in a second that finds them filled."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        caches = dict.fromkeys(CACHE_VARIABLES, folder)
        for _ in range(2):
            with closing(Runner("gpt", contender, caches)) as runner:
                yield runner.reply().seconds


def first_step(options: Options) -> Iterator[Record]:
    contenders = [Contender("compile"), Contender("jax"), *_ours(options, "float32", *HALVES)]
    times = [list(_first_steps(each)) for each in contenders]
    for contender, (empty, filled) in zip(contenders, times, strict=True):
        figures = {"empty": empty, "filled": filled, "share": empty / times[0][0]}
        yield _named(contender) | {name: round(each, 3) for name, each in figures.items()}


def first_step_table(records: list[Record]) -> Iterator[str]:
    yield row(
        *("Framework", "Dtype", "Empty caches, s", "Share of torch.compile's", "Target"),
        "In the next process, s",
    )
    yield "|---|---|--:|--:|---|--:|"
    for each in records:
        figures = f"{each['empty']:.1f}", f"{each['share']:.2f}", _verdict(each, FIRST_STEP_TARGET)
        yield row(each["framework"], each["dtype"], *figures, f"{each['filled']:.1f}")


def _peak_bytes(workload: str, contender: Contender, caches: dict[str, str]) -> int:
    with closing(Runner(workload, contender, caches)) as runner:
        runner.reply()
        return max(runner.turn().peak_bytes for _ in range(MEMORY_TURNS))


def _peaks(workload: str, contender: Contender) -> list[int]:
    """In a new process with empty caches, and in a second. PyTorch's eager mode has none."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        caches, count = dict.fromkeys(CACHE_VARIABLES, folder), 1 + (contender.framework != "torch")
        return [_peak_bytes(workload, contender, caches) for _ in range(count)]


def memory(options: Options) -> Iterator[Record]:
    for workload in MEMORY_TARGETS:
        dtypes = ("bfloat16",) if workload in MOBILE_BATCHES else ("float32", *HALVES)
        # PyTorch is not tuned here, because tuning makes it keep freed memory.
        contenders = [Contender("torch"), *_ours(options, *dtypes)]
        contenders += [WITH_BUDGET] if workload == LARGE else []
        peaks = [_peaks(workload, each) for each in contenders]
        for contender, found in zip(contenders, peaks, strict=True):
            yield {"workload": workload, "budget": BUDGET if contender.settings else None} | {
                **_named(contender),
                "mib": round(found[-1] / 2**20),
                "share": round(found[-1] / peaks[0][0], 3),
                "empty": round(found[0] / peaks[0][0], 3),
            }


def memory_table(records: list[Record]) -> Iterator[str]:
    yield row(
        *("Workload", "Framework", "Dtype", "Peak above the import, MiB", "Share of PyTorch's"),
        *("Target", "Share with empty caches"),
    )
    yield "|---|---|---|--:|--:|---|--:|"
    for each in records:
        target = BUDGET_MEMORY_TARGET if each["budget"] else MEMORY_TARGETS[each["workload"]]
        name = each["framework"] + (f", budget of {each['budget']}" if each["budget"] else "")
        yield row(
            *(each["workload"], name, each["dtype"], str(each["mib"]), f"{each['share']:.2f}"),
            *(_verdict(each, target) if each["dtype"] in HALVES else "", f"{each['empty']:.2f}"),
        )


def budget(options: Options) -> Iterator[Record]:
    plain, limited = race(
        LARGE, [replace(WITH_BUDGET, settings=()), WITH_BUDGET], options.rounds
    ).values()
    yield {
        "plain": median_ms(plain),
        "ms": median_ms(limited),
        "share": round(ratio(limited, plain), 3),
    }


def budget_table(records: list[Record]) -> Iterator[str]:
    yield row("Workload", "No budget, ms", f"Budget of {BUDGET}, ms", "Times as long", "Target")
    yield "|---|--:|--:|--:|---|"
    for each in records:
        times = milliseconds(each["plain"]), milliseconds(each["ms"]), f"{each['share']:.2f}"
        yield row(f"{LARGE}, bfloat16", *times, at_most(each["share"], BUDGET_TIME_TARGET))


def scaling(options: Options) -> Iterator[Record]:
    for contender in _ours(options, "float32", "bfloat16"):
        with ExitStack() as stack:
            runners = started(stack, [(each, contender) for each in ("gpt", *SCALED)])
            base, *scaled = map(seconds, alternate(runners, options.rounds))
        for workload, times in zip(SCALED, scaled, strict=True):
            yield {"workload": workload, "dtype": contender.dtype, "ms": median_ms(times)} | {
                "growth": round(ratio(times, base), 3)
            }


def scaling_table(records: list[Record]) -> Iterator[str]:
    yield row("Workload", "Dtype", "ms", "Times gpt's", "Target")
    yield "|---|---|--:|--:|---|"
    for each in records:
        figures = f"{each['growth']:.1f}", at_most(each["growth"], SCALING_TARGET)
        yield row(each["workload"], each["dtype"], milliseconds(each["ms"]), *figures)
