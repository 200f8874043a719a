"""What `to_static` shows of its work, when it is asked to."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from oarlock.core.console import writable


@dataclass
class Log:
    """Goes to standard error."""

    level: int = 0
    also_to_stdout: bool = False

    def set(self, level: int | None, also_to_stdout: bool) -> None:
        if not isinstance(level, int | None):
            raise TypeError(f"level must be an integer, got {level!r}")
        self.level, self.also_to_stdout = level or 0, bool(also_to_stdout)

    def write(self, text: object, level: int = 1) -> None:
        if self.level >= level:
            for stream in (sys.stderr, sys.stdout)[: 1 + self.also_to_stdout]:
                print(writable(text), file=stream)


CODE, RECORDINGS = Log(), Log()


def set_code_level(level: int | None = 100, also_to_stdout: bool = False) -> None:
    """At any level above 0, prints each function's new source when it is first rewritten."""
    CODE.set(level, also_to_stdout)


def set_verbosity(level: int | None = 0, also_to_stdout: bool = False) -> None:
    """At 1, says when and why a function is recorded. From 2, also prints each new program."""
    RECORDINGS.set(level, also_to_stdout)
