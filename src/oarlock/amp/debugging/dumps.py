"""The tensor checker's files: a line of JSON for each tensor, after one that gives the version."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from oarlock.core.dtypes import dtype_label
from oarlock.core.inspection import Sighting
from oarlock.core.numerics import Numerics

_HEADER = {"format": "oarlock tensor dump", "version": 1}


class Key(NamedTuple):
    """It pairs the tensors of two runs. `call` counts the earlier ones that agree in the rest."""

    op: str
    tensor: str
    location: str
    call: int


class Record(NamedTuple):
    """What a dump says of one tensor."""

    layer: str | None
    dtype: str
    numerics: Numerics


class Dump:
    """Making it empties this process's file in the folder."""

    def __init__(self, folder: str) -> None:
        rank = os.environ.get("RANK", "0")
        self._path = Path(folder, f"worker_{int(rank)}.jsonl").absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(f"{json.dumps(_HEADER)}\n")
        self._calls = Counter[tuple[str, str, str]]()

    def note(self, sighting: Sighting, tensor: torch.Tensor, is_written: bool) -> None:
        source = (sighting.op_name, sighting.tensor, sighting.location)
        key = Key(*source, self._calls[source])
        self._calls[source] += 1
        if is_written:
            entry = key._asdict() | {"layer": sighting.layer, "dtype": dtype_label(tensor.dtype)}
            # Opened each time, so that a run which then crashes loses nothing.
            with self._path.open("a") as file:
                print(json.dumps(entry | Numerics.of(tensor)._asdict()), file=file)


def read_dumps(folder: str | os.PathLike[str]) -> dict[tuple[str, Key], Record]:
    """By worker and key, in the order of the run."""
    paths = sorted(Path(folder).glob("worker_*.jsonl"))
    if not paths:
        raise FileNotFoundError(
            f"{os.fspath(folder)} holds no dump: give it to TensorCheckerConfig as output_dir"
        )
    return {(path.stem, key): record for path in paths for key, record in _entries(path)}


def _entries(path: Path) -> Iterator[tuple[Key, Record]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                entry = json.loads(line) if line.strip() else None
                if number == 1 and entry != _HEADER:
                    raise ValueError(f"a dump starts with {json.dumps(_HEADER)}")
                if number > 1 and entry is not None:
                    yield _parsed(entry)
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
                raise ValueError(f"{path}, line {number}, is not from a dump: {error!r}") from None


def _parsed(entry: dict[str, Any]) -> tuple[Key, Record]:
    key = Key(str(entry["op"]), str(entry["tensor"]), str(entry["location"]), int(entry["call"]))
    counts = [int(entry[name]) for name in Numerics._fields[:4]]
    figures: list[Any] = [*counts, *(float(entry[name]) for name in Numerics._fields[4:])]
    return key, Record(entry["layer"], str(entry["dtype"]), Numerics(*figures))
