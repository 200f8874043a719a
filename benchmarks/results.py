"""Each section's latest figures, in a file of its own with the machine that gave them."""

from __future__ import annotations

import json
import platform
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.race import CORES, ROOT

FOLDER = ROOT / "benchmarks" / "results"
HALVES = ("bfloat16", "float16")
# The figures of one row of a table.
Record = dict[str, Any]


@dataclass(frozen=True)
class Options:
    rounds: int
    is_quick: bool = False
    dtypes: Sequence[str] | None = None
    peers: Sequence[str] | None = None

    def among(self, dtypes: Sequence[str]) -> list[str]:
        """Those of a section's dtypes that were asked for."""
        return [each for each in dtypes if self.dtypes is None or each in self.dtypes]


class Result(NamedTuple):
    machine: str
    rounds: int
    records: list[Record]


def save(section: str, result: Result) -> None:
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{section}.json").write_text(json.dumps(result._asdict(), indent=1) + "\n")


def load(section: str) -> Result | None:
    path = FOLDER / f"{section}.json"
    return Result(**json.loads(path.read_text())) if path.exists() else None


def median_ms(times: Sequence[float]) -> float:
    return round(1000 * statistics.median(times), 4)


def machine() -> str:
    return f"{hardware()} PyTorch {version('torch')}, JAX {version('jax')}, Paddle 3.3.1."


def hardware() -> str:
    import torch

    from oarlock.kernels import host

    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    halves = [name for name in HALVES if host.multiplies_pairs(getattr(torch, name))]
    unit = " on AMX" if host.has_matrix_unit() else ""
    return (
        f"{CORES} cores of {model[1] if model else platform.machine()} "
        f"({host.target().cpu}, {torch.backends.cpu.get_cpu_capability()}, "
        f"{' and '.join(halves) or 'no half'} arithmetic{unit})."
    )
