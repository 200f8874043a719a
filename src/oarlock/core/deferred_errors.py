"""Checks of a tensor's values that do not make the host wait for a device.

On the CPU a check raises at once. Elsewhere it replaces what is wrong with something harmless, so
that no kernel reads outside its operands, and leaves a mark in a *cell* on the device. The next
read of any value from a device raises the error, which names the line that made the check.

    ids = within(ids, range(rows), ValueError, f"id {{}} is out of range for {rows} rows")

A cell never moves, and keeps its mark until it is read, so a CUDA graph may hold a check. Until
then the device's *failure flag* is set too, and whatever updates a model's state holds back.
"""

from __future__ import annotations

import atexit
import threading
from typing import NamedTuple

import torch

from oarlock.core.errors import user_line

# Tests empty this, to take a GPU's path on the CPU.
CHECKED_AT_ONCE: tuple[str, ...] = ("cpu",)
_CELLS_IN_A_PAGE = 4096


class _Check(NamedTuple):
    allowed: range
    error: type[Exception]
    message: str
    line: str

    def failure(self, below: int, above: int) -> Exception:
        value = self.allowed.start + below if below else self.allowed.stop - 1 + above
        error = self.error(self.message.replace("{}", str(value)))
        error.add_note(
            f"found on the device, by the call at {self.line}. Whatever was computed from its "
            "result since then is wrong"
        )
        return error


class _Ledger:
    """One device's cells."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.pages: list[torch.Tensor] = []
        self._cells: dict[_Check, torch.Tensor] = {}
        with torch.inference_mode(False):
            self.flag = torch.zeros((), dtype=torch.int32, device=device)

    def cell(self, check: _Check) -> torch.Tensor:
        if check not in self._cells:
            place = len(self._cells) % _CELLS_IN_A_PAGE
            with torch.inference_mode(False):
                if not place:
                    shape = _CELLS_IN_A_PAGE, 2
                    self.pages.append(torch.zeros(shape, dtype=torch.int64, device=self._device))
                self._cells[check] = self.pages[-1][place]
        return self._cells[check]

    def take_failure(self) -> Exception | None:
        """Waits for the device. Of several marks, the oldest check's is likely the cause."""
        if not self.pages:
            return None
        *full, last = self.pages
        used = last[: len(self._cells) - len(full) * _CELLS_IN_A_PAGE]
        marks = (torch.cat([*full, used]) if full else used).to("cpu", copy=True).numpy()
        if not marks.any():
            return None
        for each in (*self.pages, self.flag):
            each.zero_()
        first = int(marks.any(1).argmax())
        return list(self._cells)[first].failure(*marks[first].tolist())


_ledgers: dict[torch.device, _Ledger] = {}
_lock = threading.Lock()


def _ledger_of(device: torch.device) -> _Ledger:
    with _lock:
        return _ledgers.get(device) or _ledgers.setdefault(device, _Ledger(device))


def failure_flag(device: torch.device) -> torch.Tensor:
    """A 0-D int32, which is 1 while a cell there has a mark. It never moves."""
    return _ledger_of(device).flag


def is_deferred(device: torch.device) -> bool:
    """Whether checks on this device are read later. `meta` has no values to check."""
    return device.type not in CHECKED_AT_ONCE and device.type != "meta"


def cell(
    device: torch.device, allowed: range, error: type[Exception], message: str, line: str = ""
) -> torch.Tensor:
    """Two int64s, for a kernel that makes a check itself. `{}` in `message` stands for the value.

    With `excess = value - clamp(value, allowed[0], allowed[-1])`, the kernel keeps the least
    excess so far in the first, and the greatest in the second. Both are 0 while all is well.
    If they are not, it sets the `failure_flag`.
    """
    check, ledger = _Check(allowed, error, message, line or user_line()), _ledger_of(device)
    with _lock:
        return ledger.cell(check)


def within(ids: torch.Tensor, allowed: range, error: type[Exception], message: str) -> torch.Tensor:
    """The integers `ids`, safe to index with. One that is not `allowed` is an `error`."""
    if ids.is_meta or not ids.numel():
        return ids
    if not (is_deferred(ids.device) and allowed):
        for value in map(int, ids.aminmax()):
            if value not in allowed:
                raise error(message.replace("{}", str(value)))
        return ids
    safe = ids.long().clamp(allowed.start, allowed.stop - 1)
    below, above = (ids - safe).aminmax()
    least, greatest = cell(ids.device, allowed, error, message)
    least.clamp_(max=below)
    greatest.clamp_(min=above)
    failure_flag(ids.device).logical_or_(below).logical_or_(above)
    return safe


def require(condition: torch.Tensor, error: type[Exception], message: str) -> None:
    """Unless all of `condition` holds, that is an `error`. The caller must be safe either way."""
    within(condition.all().long(), range(1, 2), error, message)


def or_failed(skip: torch.Tensor | None, device: torch.device) -> torch.Tensor | None:
    """A step's `skip` flag, set too while an error there is unread. Its gradients are wrong."""
    if not (is_deferred(device) and device in _ledgers):
        return skip
    flag = _ledgers[device].flag
    return flag.bool().view(1) if skip is None else skip.to(device).logical_or(flag)


def unless_failed(updates: torch.Tensor) -> torch.Tensor:
    """A condition for changing state, which is false while an error on its device is unread."""
    return updates > failure_flag(updates.device) if is_deferred(updates.device) else updates


def raise_deferred(device: torch.device) -> None:
    """Call this before handing the host a value from `device`, or telling it that work is done."""
    if _ledgers and is_deferred(device):
        with _lock:
            failures = [ledger.take_failure() for ledger in _ledgers.values()]
        for failure in filter(None, failures):
            raise failure


@atexit.register
def _raise_unread() -> None:
    for device in _ledgers:
        raise_deferred(device)
