"""Makes Ctrl-C wait for a change of state that must not stop halfway."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from types import FrameType
from typing import Any

# `signal`'s own functions wrap these in conversions to enums, which cost more than a small op.
_SIGINT, _get_handler, _set_handler = _signal.SIGINT, _signal.getsignal, _signal.signal


class Uninterrupted:
    """A block at whose end a Ctrl-C takes effect. A second one does at once, in case it hangs."""

    _handler: Any = None
    _is_pending = False

    def __enter__(self) -> None:
        handler = _get_handler(_SIGINT)
        if not callable(handler) or isinstance(handler, Uninterrupted):
            return
        self._handler = handler
        try:
            _set_handler(_SIGINT, self)
        except ValueError:  # Only the main thread can set handlers, and only it is interrupted.
            self._handler = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._is_pending = not self._is_pending
        if not self._is_pending:
            self._handler(number, frame)

    def __exit__(self, *error: object) -> None:
        if self._handler is None:
            return
        if _get_handler(_SIGINT) is self:
            _set_handler(_SIGINT, self._handler)
        if self._is_pending:
            _signal.raise_signal(_SIGINT)
