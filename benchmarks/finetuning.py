"""Prints the peak memory, loss and speed of examples/finetune_gpt2.py in each storage format.

    python -m benchmarks.finetuning [arguments for the example, such as --steps 100]

Each format gets a fresh process, so none inherits another's heap. Without arguments, it also
rewrites the table in the manual.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator

from benchmarks.pages import printed, publish, row
from benchmarks.race import ROOT, output_of
from benchmarks.results import hardware

FORMAT_OPTIONS = ("--dtype", "--moment-dtype", "--master-weights")
FORMATS = [
    ("float32", "float32", None),
    ("bfloat16", "float32", "float32"),
    ("bfloat16", "float16", "float32"),
    ("bfloat16", "int8", "residual"),
    ("bfloat16", "int8", "stochastic"),
    ("bfloat16", "int4", "stochastic"),
]
# Each column, and where the example prints it.
FIGURES = {
    "Peak memory, MiB": r"peak resident memory (\S+) MiB",
    "Validation loss before": r"validation loss before (\S+)",
    "Validation loss after": r"validation loss after (\S+)",
    "Seconds a step": r"(\S+) seconds a step",
}


def figures(arguments: list[str]) -> list[str]:
    output = output_of(ROOT / "examples" / "finetune_gpt2.py", *arguments)
    return [re.search(pattern, output)[1] for pattern in FIGURES.values()]


def rows(shared: list[str]) -> Iterator[str]:
    yield from (hardware(), "")
    yield row("Weights", "Moments", "Masters", *FIGURES)
    yield f"|---|---|---|{'--:|' * len(FIGURES)}"
    for values in FORMATS:
        pairs = zip(FORMAT_OPTIONS, values, strict=True)
        own = [f"{option}={value}" for option, value in pairs if value]
        yield row(*(value or "none" for value in values), *figures(own + shared))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option in FORMAT_OPTIONS:
        parser.add_argument(option, help=argparse.SUPPRESS)
    chosen, shared = parser.parse_known_args()
    if any(vars(chosen).values()):
        parser.error(f"each row sets {', '.join(FORMAT_OPTIONS)} itself")
    if shared:
        printed(rows(shared))
    else:
        publish("optimizer-memory.md", "finetuning", rows([]))


if __name__ == "__main__":
    main()
