"""The whole step captured, against the fastest peer and the CPU's peak."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import astuple

from benchmarks import peak, peers, workloads
from benchmarks.pages import at_least, milliseconds, row
from benchmarks.race import ROOT, Contender, Runner, Turn, alternate, ratio, seconds, started
from benchmarks.results import Options, Record, machine, median_ms

# For each workload and dtype, how many times as fast as the fastest peer Oarlock should be.
TARGETS: dict[str, dict[str, float | None]] = {
    **{name: {"float32": 1.5, "bfloat16": 2.0} for name in workloads.MOBILE_BATCHES},
    "gpt": {"float32": 1.3, "bfloat16": 2.2, "float16": 1.3},
    "resnet": {"float32": 1.3, "bfloat16": 1.7},
    "mlp": {"float32": 1.5},
    "recsys": {"float32": 3.0},
    "llama": dict.fromkeys(("float32", "bfloat16")),
    "distilgpt2": dict.fromkeys(("float32", "bfloat16")),
}
FINALISTS = 2
# A quick run races the peers that the last screening left here.
REMEMBERED = ROOT / "build" / "finalists.json"


def finalists(
    stack: ExitStack, workload: str, options: Options
) -> tuple[list[Runner], dict[Contender, float]]:
    """The peers to race, and the seconds of all that were screened."""
    choices = options.peers or peers.FRAMEWORKS
    first = [each for each in peers.candidates(workload) if peers.is_chosen(each, choices)]
    if options.peers:
        return started(stack, [(workload, each) for each in first]), {}
    remembered = json.loads(REMEMBERED.read_text()) if REMEMBERED.exists() else {}
    key = f"{workload} on {machine()}"
    if options.is_quick and key in remembered:
        known = [Contender(*fields, tuple(settings)) for *fields, settings in remembered[key]]
        return started(stack, [(workload, each) for each in known]), {}
    screen = peers.fastest(stack, workload, first, FINALISTS)
    remembered[key] = [astuple(each.contender) for each in screen.winners()]
    REMEMBERED.parent.mkdir(exist_ok=True)
    REMEMBERED.write_text(json.dumps(remembered))
    return screen.leaders, screen.seconds


def measure(workload: str, options: Options) -> Iterator[Record]:
    ours = [Contender("captured", dtype) for dtype in options.among([*TARGETS[workload]])]
    limits = [Contender("peak", dtype) for dtype in peak.dtypes()]
    with ExitStack() as stack:
        rivals, screened = finalists(stack, workload, options)
        runners = rivals + started(stack, [(workload, each) for each in ours + limits])
        contenders = [each.contender for each in runners]
        turns = dict(zip(contenders, alternate(runners, options.rounds), strict=True))
    ranking = sorted(contenders[: len(rivals)], key=lambda each: median_ms(seconds(turns[each])))
    for contender in ours:
        times = seconds(turns[contender])
        record = {"workload": workload, "dtype": contender.dtype, **_figures(turns[contender])}
        record["peers"] = [
            {"name": str(each), "dtype": each.dtype, **_figures(turns[each])}
            | {"gain": round(ratio(seconds(turns[each]), times), 3)}
            for each in ranking
        ]
        record["peaks"] = {
            each.dtype: _against_peak(workload, times, each.dtype, seconds(turns[each]))
            for each in limits
        }
        if contender == ours[0]:
            record["screened"] = {str(each): median_ms([time]) for each, time in screened.items()}
        yield record


def _figures(turns: list[Turn]) -> Record:
    faults = statistics.median(each.faults for each in turns)
    return {"ms": median_ms(seconds(turns)), "faults": round(faults, 1)}


def _against_peak(workload: str, times: list[float], dtype: str, limit: list[float]) -> Record:
    share = workloads.flops(workload) / peak.flops(dtype) * ratio(limit, times)
    gflops = peak.flops(dtype) / statistics.median(limit) / 1e9
    return {"share": round(share, 3), "gflops": round(gflops)}


def _has_own_arithmetic(record: Record) -> bool:
    return record["dtype"] != "float32" and record["dtype"] in record["peaks"]


def fastest_peer(record: Record) -> Record | None:
    """The one that we gain least on. A step in float32 arithmetic meets only float32 peers."""
    rivals = (x for x in record["peers"] if _has_own_arithmetic(record) or x["dtype"] == "float32")
    return min(rivals, key=lambda each: each["gain"], default=None)


def target(record: Record) -> float | None:
    return TARGETS[record["workload"]][
        record["dtype"] if _has_own_arithmetic(record) else "float32"
    ]


def tables(records: list[Record]) -> Iterator[str]:
    yield row(
        "Workload", "Our dtype", "Oarlock, ms", "Fastest peer", "Its ms", "Times as fast", "Target"
    )
    yield "|---|---|--:|---|--:|--:|---|"
    for each in records:
        cells = [""] * 4
        if peer := fastest_peer(each):
            gain = peer["gain"]
            cells = [
                peer["name"],
                milliseconds(peer["ms"]),
                f"{gain:.2f}",
                at_least(gain, target(each)),
            ]
        yield row(each["workload"], each["dtype"], milliseconds(each["ms"]), *cells)
    yield ""
    yield row(
        *("Workload", "Our dtype", "GFLOP a step", "Share of the float32 FMA peak"),
        *("Share of the bfloat16 peak", "Page faults a step", "The fastest peer's"),
    )
    yield "|---|---|--:|--:|--:|--:|--:|"
    for each in records:
        shares = {
            dtype: f"{limit['share']:.0%} of {limit['gflops']} GFLOP/s"
            for dtype, limit in each["peaks"].items()
        }
        peer = fastest_peer(each)
        yield row(
            *(each["workload"], each["dtype"], f"{workloads.flops(each['workload']) / 1e9:.3g}"),
            *(shares["float32"], shares.get("bfloat16", "") if each["dtype"] == "bfloat16" else ""),
            *(f"{each['faults']:.0f}", f"{peer['faults']:.0f}" if peer else ""),
        )
