"""`paddle.pir_utils`."""

from __future__ import annotations

from oarlock.core.dispatch import set_process_mode
from oarlock.static.mode import STATIC

__all__ = ["IrGuard"]


class IrGuard:
    """Static mode inside a `with` block. Afterwards the mode is what it was."""

    def __enter__(self) -> None:
        self._outer = set_process_mode(STATIC)

    def __exit__(self, *exception: object) -> None:
        set_process_mode(self._outer)
