"""Prints the peak extra memory of saving and of loading 1 GiB, as a ratio of that size.

    python -m benchmarks.checkpoint_memory

Each figure is the growth of a fresh process's resident memory, which Linux reports. Loading counts
the tensors that it returns, so cannot take less than 1.
"""

from __future__ import annotations

import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.pages import publish
from benchmarks.race import PADDLE_PYTHON, ROOT, plain_environment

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


def resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


def measure(framework: str, action: str, form: str, path: str, count: int, size: int) -> float:
    """The ratio for one `save` or `load` in this process."""
    paddle = importlib.import_module(framework)
    function, options = getattr(paddle, action), {"safetensors": form == "safetensors"}
    if action == "save":
        state = {f"w{index}": paddle.rand([size // 4 // count]) for index in range(count)}
        arguments = (state, path, int(form)) if form.isdigit() else (state, path)
    else:
        arguments = (path,)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = resident("VmRSS")
    function(*arguments, **options)
    return (resident("VmHWM") - before) / size


def in_new_process(framework: str, *arguments: object) -> float:
    python = PADDLE_PYTHON if framework == "paddle" else sys.executable
    command = [python, "-m", "benchmarks.checkpoint_memory", framework, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, env=plain_environment(), capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return float(done.stdout)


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
            is_met = round(max(loading, saving if is_ours else 0), 2) <= TARGET
            cells = [
                label if is_ours else f"{label}, written by Paddle",
                str(count),
                f"{saving:.2f}" if is_ours else f"(Paddle: {saving:.2f})",
                f"{loading:.2f}",
                f"at most {TARGET:.2f}: {'met' if is_met else '**missed**'}",
            ]
            yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if sys.argv[1:]:
        *words, count, size = sys.argv[1:]
        print(measure(*words, int(count), int(size)))
    else:
        publish("checkpoints.md", "memory", rows())
