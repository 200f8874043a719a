"""Writes docs/api.md: which of Paddle's public names Oarlock has, and which it lacks.

paddle_names.txt, beside this file, has a line for each module. A test holds it to real Paddle's.
"""

import argparse
import inspect
import sys
import textwrap
from pathlib import Path

from oarlock.compat.completion import resolve
from oarlock.compat.out_of_scope import FEATURES, OutOfScope
from oarlock.compat.paths import SOURCES

NAMES = Path(__file__).with_name("paddle_names.txt")
PAGE = Path(__file__).parents[1] / "docs" / "api.md"

INTRODUCTION = """\
# API

`make stubs` writes this page from the code. It sorts the public names of Paddle 3.3.1 into those
that Oarlock has and those that it lacks. Paddle's own reference describes each, and
[Differences from Paddle](differences.md) lists the departures. `oarlock check PATH` finds the
missing names that a project uses.
"""


def paddles_names() -> dict[str, list[str]]:
    lines = map(str.split, NAMES.read_text().splitlines())
    return {owner: names for owner, *names in lines}


def works(name: str) -> bool:
    """False also for a name that only imports: a stand-in, or a module of nothing else."""
    path = name.removeprefix("paddle.")
    try:
        found = resolve(path)
    except AttributeError:
        return False
    is_hollow = inspect.ismodule(found) and not hasattr(found, "__file__") and path not in SOURCES
    return not (is_hollow or isinstance(found, OutOfScope))


def paragraph(label: str, names: list[str]) -> list[str]:
    text = f"**{label}:** " + ", ".join(f"`{name}`" for name in names)
    return [textwrap.fill(text, 100, break_long_words=False) + "\n"] if names else []


def page() -> str:
    table, sections = ["| Module or class | Has | Of |", "|---|--:|--:|"], []
    for owner, names in paddles_names().items():
        present = [name for name in names if works(f"{owner}.{name}")]
        table.append(f"| `{owner}` | {len(present)} | {len(names)} |")
        sections += [f"## {owner}\n", *paragraph("Has", present)]
        sections += paragraph("Lacks", [name for name in names if name not in present])
    sections += ["## Out of scope\n", "These can be imported, and raise when they are used.\n"]
    for feature in dict.fromkeys(FEATURES.values()):
        paths = [path for path, each in FEATURES.items() if each == feature and not works(path)]
        sections += paragraph(feature[0].upper() + feature[1:], paths)
    return "\n".join([INTRODUCTION, *table, "", *sections])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page())
    elif PAGE.read_text() != page():
        sys.exit(f"{PAGE} is out of date: run `make stubs`")


if __name__ == "__main__":
    main()
