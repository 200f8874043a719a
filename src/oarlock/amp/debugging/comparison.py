"""`compare_accuracy`: sets two runs' dumps side by side."""

from __future__ import annotations

import csv
import math
import os
from typing import Any

from oarlock.amp.debugging.dumps import Key, Record, read_dumps
from oarlock.checkpoint.atomic import replacing
from oarlock.core.errors import checked_number
from oarlock.core.numerics import LARGEST_FLOAT16, Numerics

# Peaks may differ by this share, and the count of zeros by this share of the elements.
_TOLERANCE = 0.05
_FIGURES = ("dtype", *Numerics._fields)


def compare_accuracy(
    dump_path: str | os.PathLike[str],
    another_dump_path: str | os.PathLike[str],
    output_filename: str | os.PathLike[str],
    loss_scale: float = 1,
    dump_all_tensors: bool = False,
) -> None:
    """Writes a CSV table of the tensors that differ between two runs of the tensor checker.

    The first is the float32 run. The second's gradients are divided by its `loss_scale`. With
    `dump_all_tensors`, the tensors that agree are listed too.
    """
    scale = checked_number("loss_scale", loss_scale, above=0)
    if os.fspath(output_filename).lower().endswith((".xlsx", ".xls")):
        raise ValueError(f"the table is CSV, so name it *.csv, not {os.fspath(output_filename)}")
    first, second = read_dumps(dump_path), read_dumps(another_dump_path)
    rows: list[list[Any]] = []
    for worker, key in second | first:
        expected, actual = first.get((worker, key)), second.get((worker, key))
        if actual is not None and key.tensor.endswith("@GRAD"):
            actual = _unscaled(actual, scale)
        verdict = _verdict(expected, actual)
        if verdict or dump_all_tensors:
            layer = next(each.layer for each in (actual, expected) if each is not None)
            rows.append([verdict, worker, *key, layer, *_cells(expected), *_cells(actual)])
    figures = [f"{run}_{name}" for run in ("first", "second") for name in _FIGURES]
    with (
        replacing(output_filename) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["verdict", "worker", *Key._fields, "layer", *figures])
        writer.writerows(map(_inert, row) for row in rows)


def _unscaled(record: Record, scale: float) -> Record:
    found = record.numerics
    figures = {name: getattr(found, name) / scale for name in ("max", "min", "mean")}
    return record._replace(numerics=found._replace(**figures))


def _verdict(first: Record | None, second: Record | None) -> str:
    """A tensor that one dump lacks was not notable there, or was a cast."""
    expected, actual = (each and each.numerics for each in (first, second))
    if expected and not expected.is_finite:
        return "not finite in the first"
    if actual and not actual.is_finite:
        return "not finite"
    if not (expected and actual):
        return "beyond float16" if expected and _peak(expected) > LARGEST_FLOAT16 else ""
    if expected.numel != actual.numel:
        return "another size"
    if actual.num_zero - expected.num_zero > _TOLERANCE * actual.numel:
        return "more zeros"
    return "" if math.isclose(_peak(actual), _peak(expected), rel_tol=_TOLERANCE) else "differs"


def _peak(found: Numerics) -> float:
    return max(abs(found.max), abs(found.min))


def _cells(record: Record | None) -> list[Any]:
    return [None] * len(_FIGURES) if record is None else [record.dtype, *record.numerics]


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
