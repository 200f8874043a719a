"""`oarlock inspect`: verifies a checkpoint and lists what it holds, or describes a model."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from oarlock.checkpoint import load
from oarlock.cli import models
from oarlock.core.access import unwrap
from oarlock.core.console import writable
from oarlock.core.places import set_device
from oarlock.core.tensor import Tensor

# Both of our formats name themselves in their first bytes, and `load` verifies a file that does.
_MARKS = (b"oarlock checkpoint v", b"oarlock checksum v")
_PICKLE, _NAMELESS_WEIGHTS = b"\x80", bytes(16)


def report(file: Path) -> int:
    """Prints a line for each entry, the totals, and whether a checksum vouches for them.

    A file that is damaged, or holds more than tensors and plain values, is a ValueError.
    """
    if not file.is_file() and any(Path(f"{file}{x}").is_file() for x in (".json", ".pdmodel")):
        return models.report(file)
    with file.open("rb") as opened:
        head = opened.read(64)
        if file.suffix in models.SUFFIXES and not head.startswith(_PICKLE):
            return models.report(file)
        if file.suffix == ".pdiparams" and head.startswith(_NAMELESS_WEIGHTS):
            return models.report(file.with_suffix(""))
        is_safetensors = head[8:10] == b'{"'
        if is_safetensors:
            head += opened.read(min(int.from_bytes(head[:8], "little"), file.stat().st_size))
    set_device("cpu")
    entries = list(_entries(load(file, safetensors=is_safetensors), ""))
    width = max(len(writable(key)) for key, _ in entries)
    for key, value in entries:
        print(f"{writable(key):<{width}}  {writable(_described(value))}")
    tensors = [unwrap(value) for _, value in entries if isinstance(value, Tensor)]
    elements, size = sum(each.numel() for each in tensors), sum(each.nbytes for each in tensors)
    print(f"{len(tensors):,} tensors, {elements:,} elements, {size:,} bytes")
    if any(mark in head for mark in _MARKS):
        print("The checksum is verified.")
    else:
        print("The file loads. It has no checksum, so damaged values would not show.")
    return 0


def _entries(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    is_list = isinstance(value, list | tuple) and not all(isinstance(x, int | float) for x in value)
    if not (is_list or (isinstance(value, dict) and value)):
        # A file's text must not reach the terminal as control codes.
        yield path if path.isprintable() else ascii(path), value
        return
    for key, each in enumerate(value) if is_list else value.items():
        yield from _entries(each, f"{path}/{key}" if path else str(key))


def _described(value: Any) -> str:
    if not isinstance(value, Tensor):
        return reprlib.repr(value)
    bad = unwrap(value).numel() - int(torch.isfinite(unwrap(value)).sum())
    return f"{value.dtype.label} {list(value.shape)}" + (f"  {bad:,} not finite" if bad else "")
