"""The error for code that a program cannot hold."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from oarlock.core.errors import user_line

# While this holds a list, each refusal is added to it, so that a user's `except` cannot hide one.
refusals: ContextVar[list[NotCapturable] | None] = ContextVar("refusals", default=None)


class NotCapturable(RuntimeError):
    """A recording of the code at `location`, a `file:line`, could differ from running it."""

    def __init__(self, reason: str, location: str | None = None) -> None:
        self.reason, self.location = reason, location or user_line()
        super().__init__(f"cannot capture {self.location}: {reason}")
        if (noted := refusals.get()) is not None:
            noted.append(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.location)
