"""Prints the peak extra memory of saving and of loading 1 GiB, as a ratio of that size.

    python -m benchmarks.checkpoint_memory

Each figure is the growth of a fresh process's resident memory, which Linux reports. Loading counts
the tensors that it returns, so cannot take less than 1.
"""

from __future__ import annotations

import importlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import memory
from benchmarks.pages import at_most, publish, row
from benchmarks.race import PADDLE_PYTHON, output_of

SIZE, TARGET = 2**30, 1.5
TENSOR_COUNTS = (1, 256)
# Who writes the file, and how. Oarlock reads them all.
FILES = [
    ("oarlock", "4"),
    ("oarlock", "3"),
    ("oarlock", "2"),
    ("oarlock", "safetensors"),
    ("paddle", "4"),
    ("paddle", "2"),
    ("paddle", "safetensors"),
]


def measure(framework: str, action: str, form: str, path: str, count: int, size: int) -> float:
    """The ratio for one `save` or `load` in this process."""
    paddle = importlib.import_module(framework)
    function, options = getattr(paddle, action), {"safetensors": form == "safetensors"}
    if action == "save":
        state = {f"w{index}": paddle.rand([size // 4 // count]) for index in range(count)}
        arguments = (state, path, int(form)) if form.isdigit() else (state, path)
    else:
        arguments = (path,)
    memory.forget_peak()
    before = memory.resident_bytes()
    function(*arguments, **options)
    return (memory.peak_bytes() - before) / size


def in_new_process(framework: str, *arguments: object) -> float:
    python = PADDLE_PYTHON if framework == "paddle" else sys.executable
    return float(output_of("-m", __spec__.name, framework, *arguments, python=python))


def rows(size: int = SIZE) -> Iterator[str]:
    """A Markdown table, with its head."""
    yield f"| File of {size / 2**30:g} GiB | Tensors | Saving | Loading | Target |"
    yield "|---|--:|--:|--:|---|"
    for writer, form in FILES:
        for count in TENSOR_COUNTS:
            with tempfile.TemporaryDirectory() as folder:
                file = (form, Path(folder, "checkpoint"), count, size)
                saving = in_new_process(writer, "save", *file)
                loading = in_new_process("oarlock", "load", *file)
            is_ours = writer == "oarlock"
            label = f"Protocol {form}" if form.isdigit() else form
            yield row(
                label if is_ours else f"{label}, written by Paddle",
                str(count),
                f"{saving:.2f}" if is_ours else f"(Paddle: {saving:.2f})",
                f"{loading:.2f}",
                at_most(max(loading, saving if is_ours else 0), TARGET),
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        *words, count, size = sys.argv[1:]
        print(measure(*words, int(count), int(size)))
    else:
        publish("checkpoints.md", "memory", rows())
