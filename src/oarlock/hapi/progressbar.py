"""A line of progress for a training loop that the user writes."""

from __future__ import annotations

import numbers
import sys
import time
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np

from oarlock.core.console import writable
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor


class ProgressBar:
    """Shows how many of `num` steps are done, with named values and the time that a step takes.

    With `verbose` 1 it redraws one line with a bar, with 2 it prints a line for each update, and
    with 0 nothing.
    """

    def __init__(
        self,
        num: int | None = None,
        width: int = 30,
        verbose: int = 1,
        start: bool = True,
        file: TextIO | None = None,
        name: str = "step",
    ) -> None:
        self._num = None if num is None else checked_integer("num", num, at_least=1)
        self._width, self._verbose, self._shown = width, verbose, 0
        self.file, self.name = file or sys.stdout, name
        self.start()

    def start(self) -> None:
        """Starts the clock again."""
        self._start = time.perf_counter()

    def update(self, current_num: int, values: Iterable[tuple[str, Any]] = ()) -> None:
        """Shows that `current_num` steps are done. `values` holds pairs of a name and numbers."""
        if not self._verbose:
            return
        total, seconds = self._num, (time.perf_counter() - self._start) / max(current_num, 1)
        head = f"{self.name} {current_num}" + (f"/{total}" if total else "")
        parts = [f"{name}: {' '.join(map(_text, _flat(value)))}" for name, value in values]
        if self._verbose == 1 and total:
            done = "=" * (self._width * min(current_num, total) // total)
            head += f" [{(done + '>')[: self._width].ljust(self._width, '.')}]"
            if current_num < total:
                parts.append(f"ETA: {seconds * (total - current_num):.0f}s")
        line = " - ".join([head, *parts, f"{seconds * 1000:.0f}ms/{self.name}"])
        if self._verbose == 1:
            line, self._shown = "\r" + line.ljust(self._shown), len(line)
        goes_on = self._verbose == 1 and (total is None or current_num < total)
        print(writable(line), end="" if goes_on else "\n", file=self.file, flush=True)


def _flat(value: Any) -> Any:
    """A tensor gives its values, where NumPy would get a bfloat16's bits."""
    if isinstance(value, list | tuple):
        return [each for part in value for each in _flat(part)]
    return np.ravel(value.tolist() if isinstance(value, Tensor) else value)


def _text(value: Any) -> str:
    if isinstance(value, numbers.Integral) or not isinstance(value, numbers.Real):
        return str(value)
    return format(value, ".4f" if abs(float(value)) > 1e-3 else ".4e")
