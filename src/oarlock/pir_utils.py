"""`paddle.pir_utils`."""

from __future__ import annotations

from contextlib import nullcontext

from oarlock.core import flags
from oarlock.core.dispatch import set_process_mode
from oarlock.static.mode import STATIC

__all__ = ["DygraphPirGuard", "IrGuard", "OldIrGuard"]


class IrGuard:
    """Static mode inside a `with` block. Afterwards the mode is what it was."""

    def __enter__(self) -> None:
        self._outer = set_process_mode(STATIC)

    def __exit__(self, *exception: object) -> None:
        set_process_mode(self._outer)


class OldIrGuard(IrGuard):
    """Static mode with `FLAGS_enable_pir_api` off, inside a `with` block."""

    def __enter__(self) -> None:
        super().__enter__()
        self._flags = flags.get_flags("FLAGS_enable_pir_api")
        flags.set_flags({"FLAGS_enable_pir_api": False})

    def __exit__(self, *exception: object) -> None:
        flags.set_flags(self._flags)
        super().__exit__(*exception)


class DygraphPirGuard(nullcontext[None]):
    """Has eager mode capture to the newer IR inside a `with` block, as it always does here."""
