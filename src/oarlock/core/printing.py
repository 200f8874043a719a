"""How a tensor prints: Paddle's layout, with every entry padded to one width."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from oarlock.core.deferred_errors import raise_deferred
from oarlock.core.dtypes import dtype_label
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor

_INDENT = len("Tensor(")
_GAP = "..."


@dataclass(frozen=True)
class _Options:
    precision: int = 8
    threshold: int = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool = False


_options = _Options()


def configure(sci_mode: bool | None, **counts: int | None) -> None:
    """Changes the options that are not None."""
    global _options
    changes: dict[str, Any] = {
        name: checked_integer(name, count, at_least=0)
        for name, count in counts.items()
        if count is not None
    }
    if sci_mode is not None:
        if sci_mode not in (True, False):
            raise TypeError(f"sci_mode must be a bool, got {sci_mode!r}")
        changes["sci_mode"] = bool(sci_mode)
    _options = replace(_options, **changes)


def describe(tensor: Tensor) -> str:
    """The text of `repr(tensor)`."""
    data, body = tensor._data, elements_of(tensor, _INDENT)
    return (
        f"Tensor(shape={list(data.shape)}, dtype={dtype_label(data.dtype)}, place={tensor.place}, "
        f"stop_gradient={tensor.stop_gradient},\n{' ' * _INDENT}{body})"
    )


def elements_of(tensor: Tensor, indent: int) -> str:
    """The text of its elements, for a line on which `indent` characters come before them."""
    data = tensor._data.detach()
    if data.is_meta:
        return _GAP
    raise_deferred(data.device)
    data = data.to_dense() if data.is_sparse else data
    entries = _entries(data, abridge=data.numel() > _options.threshold)
    return _laid_out(entries, max(map(len, _leaves(entries)), default=0), data.ndim, indent)


def _entries(data: torch.Tensor, abridge: bool) -> Any:
    """The text of each element that is shown, in nested lists. None marks a gap."""
    if data.ndim == 0:
        return _formatted(data.item())
    edge, length = _options.edgeitems, len(data)
    shown: list[int | None] = list(range(min(length, 2 * edge + 1) if abridge else length))
    if abridge and length > 2 * edge:
        shown = [*range(edge), None, *range(length - edge, length)]
    return [None if index is None else _entries(data[index], abridge) for index in shown]


def _formatted(value: Any) -> str:
    digits = _options.precision
    if isinstance(value, complex):
        kind = "e" if _options.sci_mode else "f"
        return f"({value.real:.{digits}{kind}}{value.imag:+.{digits}{kind}}j)"
    if not isinstance(value, float):
        return str(value)
    if _options.sci_mode:
        return f"{value:.{digits}e}"
    return f"{value:.0f}." if value.is_integer() or math.isinf(value) else f"{value:.{digits}f}"


def _leaves(entries: Any) -> Iterator[str]:
    if isinstance(entries, str):
        yield entries
    elif entries is not None:
        for each in entries:
            yield from _leaves(each)


def _padded(text: str | None, width: int, signed: bool) -> str:
    if text is None:
        return _GAP
    if signed and len(text) < width and not text.startswith("-"):
        text = f" {text}"
    return text.ljust(width)


def _laid_out(entries: Any, width: int, ndim: int, indent: int, signed: bool | None = None) -> str:
    if ndim == 0:
        return entries
    if signed is None:
        signed = any(text.startswith("-") for text in _leaves(entries))
    if ndim == 1:
        cells = [_padded(each, width, signed) for each in entries]
        per_line = max(1, (_options.linewidth - indent) // (width + len(", ")))
        parts = [", ".join(cells[at : at + per_line]) for at in range(0, len(cells), per_line)]
    else:
        parts = [
            _GAP if each is None else _laid_out(each, width, ndim - 1, indent + 1, signed)
            for each in entries
        ]
    separator = "," + "\n" * max(1, ndim - 1) + " " * (indent + 1)
    return f"[{separator.join(parts)}]"
