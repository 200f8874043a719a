"""`oarlock convert`, and `oarlock inspect` for a model."""

from __future__ import annotations

import math
import os
import textwrap
from pathlib import Path

from oarlock.core.console import writable
from oarlock.core.places import set_device

SUFFIXES = (".json", ".pdmodel", ".onnx")


def shape(text: str) -> list[int]:
    """`N,3,48,320` as a list, with -1 for a name."""
    return [-1 if each.isidentifier() else int(each) for each in text.split(",") if each]


def convert(
    model: Path,
    out: Path,
    weights: Path | None,
    shapes: list[list[int]] | None,
    opset: int | None,
    check: bool,
) -> int:
    from oarlock import onnx

    if out.suffix != ".onnx":
        raise ValueError(f"the name of the new file must end in .onnx, got {out}")
    set_device("cpu")
    onnx.convert(model, out, weights_path=weights, shapes=shapes, opset_version=opset, check=check)
    return report(out)


def report(model: Path) -> int:
    """Prints a model's format, inputs, outputs, ops and size."""
    from oarlock.exchange import files_of
    from oarlock.exchange.summary import summary_of

    path, weights_path = (str(model), "") if model.suffix == ".onnx" else files_of(str(model))
    found = summary_of(path)
    _show("format", found.format)
    for label, entries in (("input", found.inputs), ("output", found.outputs)):
        for each in entries:
            _show(label, f"{each.name}  {each.dtype} [{', '.join(map(str, each.shape))}]")
    counts = ", ".join(f"{name}:{count}" for name, count in found.ops.most_common())
    _show("ops", f"{found.ops.total():,}  {counts}")
    if found.lacking:
        _show("lacking", ", ".join(found.lacking))
    elements = sum(math.prod(map(int, each.shape)) for each in found.weights)
    types = ", ".join(sorted({each.dtype for each in found.weights}))
    _show("weights", f"{len(found.weights):,} tensors, {elements:,} elements  {types}")
    # A name in a file is never followed out of its folder.
    beside = [str(model.parent / os.path.basename(each)) for each in found.data_files]
    for name in [path, *([weights_path] if weights_path and found.weights else beside)]:
        size = f"{os.path.getsize(name):,} bytes" if os.path.isfile(name) else "missing"
        _show("file", f"{os.path.basename(name)}  {size}")
    return 0


def _show(label: str, text: str) -> None:
    # A file's text must not reach the terminal as control codes.
    text = writable(text if text.isprintable() else ascii(text))
    print(textwrap.fill(text, 100, initial_indent=f"{label:<9}", subsequent_indent=" " * 9))
