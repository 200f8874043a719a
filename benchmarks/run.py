"""Runs sections of the benchmarks, saves their figures, and rewrites the manual's tables."""

from __future__ import annotations

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import chart, costs, modes, peers, results, speed
from benchmarks.pages import printed, rewrite
from benchmarks.race import ROOT
from benchmarks.results import HALVES, Options, Record, Result, machine
from benchmarks.workloads import MOBILE_BATCHES

QUICK_ROUNDS = 3
CHART = "performance.png"


class Section(NamedTuple):
    measure: Callable[[Options], Iterable[Record]]
    table: Callable[[list[Record]], Iterable[str]]
    rounds: int
    # Where its table goes. Sections that share a place share a table.
    place: str
    page: str = "performance.md"


def _speed(workload: str) -> Section:
    rounds = 5 if workload in ("distilgpt2", *MOBILE_BATCHES) else 15
    return Section(partial(speed.measure, workload), speed.tables, rounds, "captured")


SECTIONS = {workload: _speed(workload) for workload in speed.TARGETS} | {
    "first-step": Section(costs.first_step, costs.first_step_table, 1, "first step"),
    "memory": Section(costs.memory, costs.memory_table, 1, "memory"),
    "budget": Section(costs.budget, costs.budget_table, 5, "budget"),
    "scaling": Section(costs.scaling, costs.scaling_table, 5, "scaling"),
    "eager": Section(modes.eager, modes.eager_table, 12, "eager"),
    "static": Section(modes.static, modes.static_table, 20, "static"),
    "overheads": Section(modes.overheads, modes.overheads_table, 5, "overheads"),
    "formats": Section(modes.formats, modes.formats_table, 10, "speed", "optimizer-memory.md"),
}


def report(section: Section, found: list[Result]) -> Iterator[str]:
    """A table for each machine, under its description."""
    by_machine = defaultdict(list)
    for result in found:
        by_machine[result.machine] += result.records
    for index, (description, records) in enumerate(by_machine.items()):
        yield from ([""] if index else [])
        yield from (description, "", *section.table(records))


def rewrite_pages() -> None:
    """Each place gets the latest figures. One that has none is left as it is."""
    by_place = defaultdict(list)
    for name, section in SECTIONS.items():
        if result := results.load(name):
            by_place[section.page, section.place].append((section, result))
    for (page, place), pairs in by_place.items():
        (section, *_), found = map(list, zip(*pairs, strict=True))
        lines = list(report(section, found))
        if section.table is speed.tables:
            chart.draw([each for result in found for each in result.records], ROOT / "docs" / CHART)
            lines[:0] = f"![Each workload's speed over the fastest peer's]({CHART})", ""
        rewrite(page, place, "".join(f"{line}\n" for line in lines))


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    add("--rounds", type=int, help="in place of each section's own number")
    add("--quick", action="store_true", help="few rounds, the last screening's peers, no saving")
    add("--dtypes", type=lambda text: text.split(","), help="ours, with commas; implies --quick")
    add(
        "--peers",
        type=lambda text: text.split(","),
        help="race these unscreened, such as jax,compile:bfloat16 or none; implies --quick",
    )
    add("--pages", action="store_true", help="measure nothing, and rewrite the pages")
    arguments = parser.parse_args()
    if arguments.pages and len(sys.argv) > 2:
        parser.error("--pages takes no other argument")
    arguments.sections = arguments.sections or [*(speed.TARGETS if arguments.peers else SECTIONS)]
    known_peers = [f"{each.framework}:{each.dtype}" for each in peers.candidates("gpt")]
    for kind, given, known in [
        ("section", arguments.sections, speed.TARGETS if arguments.peers else SECTIONS),
        ("dtype", arguments.dtypes, ("float32", *HALVES)),
        ("peer", arguments.peers, dict.fromkeys(("none", *peers.FRAMEWORKS, *known_peers))),
    ]:
        for each in given or ():
            if each not in known:
                parser.error(f"a {kind} must be one of {', '.join(known)}, got {each!r}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error(f"--rounds must be positive, got {arguments.rounds}")
    return arguments


def main() -> None:
    arguments = parsed_arguments()
    if arguments.pages:
        return rewrite_pages()
    is_quick = bool(arguments.quick or arguments.dtypes or arguments.peers)
    for name in arguments.sections:
        section, started = SECTIONS[name], time.perf_counter()
        rounds = arguments.rounds or (QUICK_ROUNDS if is_quick else section.rounds)
        options = Options(rounds, is_quick, arguments.dtypes, arguments.peers)
        result = Result(machine(), rounds, list(section.measure(options)))
        printed([*report(section, [result]), ""])
        print(f"{name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
        if not is_quick:
            results.save(name, result)
            rewrite_pages()


if __name__ == "__main__":
    main()
