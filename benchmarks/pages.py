"""Writes results into the manual."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

from benchmarks.race import ROOT


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def outcome(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def at_most(figure: float, target: float, unit: str = "") -> str:
    return f"at most {target:.2f}{unit}: {outcome(round(figure, 2) <= round(target, 2))}"


def at_least(figure: float, target: float | None) -> str:
    return "none" if target is None else f"{target:.2f}: {outcome(round(figure, 2) >= target)}"


def milliseconds(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def printed(lines: Iterable[str]) -> str:
    text = ""
    for line in lines:
        print(line, flush=True)
        text += f"{line}\n"
    return text


def publish(page: str, section: str, lines: Iterable[str]) -> None:
    """Prints the lines, and puts them between the page's markers for that section."""
    rewrite(page, section, printed(lines))


def without_targets(text: str) -> str:
    """Targets are for whoever runs a benchmark. The manual has only the figures."""

    def narrowed(table: re.Match[str]) -> str:
        rows = [line.split("|") for line in table[0].splitlines()]
        kept = [heading.strip() not in ("Target", "Targets") for heading in rows[0]]
        return "".join("|".join(itertools.compress(cells, kept)) + "\n" for cells in rows)

    return re.sub(r"(?:^\|.*\n)+", narrowed, text, flags=re.MULTILINE)


def rewrite(page: str, section: str, text: str) -> None:
    path, text = ROOT / "docs" / page, without_targets(text)
    between = rf"(?<=<!-- {section} -->\n).*(?=<!-- end of {section} -->)"
    updated, count = re.subn(between, lambda _: text, path.read_text(), flags=re.DOTALL)
    if not count:
        raise ValueError(f"{path} has no place marked for {section}")
    path.write_text(updated)
