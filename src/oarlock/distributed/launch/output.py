"""Passes on what the ranks print, a whole line at a time, and keeps it in Paddle's log files."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from collections.abc import Iterator
from io import BufferedWriter
from pathlib import Path

from torch.distributed.elastic.multiprocessing import LogsDest, LogsSpecs

_STDOUT, _STDERR = 1, 2
_CHUNK = 1 << 20  # At least what a pipe holds, so that one read empties it.


class _Stream:
    """One rank's stdout or stderr. It goes through a pipe, to the launcher's own and to a log."""

    def __init__(self, target: int, log: BufferedWriter | None) -> None:
        self._outlet, self._inlet = os.pipe()
        self._targets = [target] if log is None else [log.fileno(), target]
        self._unfinished = bytearray()
        self.path = f"/dev/fd/{self._inlet}"

    def fileno(self) -> int:
        return self._outlet

    def pass_on(self) -> None:
        text = os.read(self._outlet, _CHUNK)
        # A progress bar ends its lines with a carriage return.
        if end := max(text.rfind(b"\n"), text.rfind(b"\r")) + 1:
            self._write(bytes(self._unfinished) + text[:end])
            self._unfinished.clear()
        self._unfinished += text[end:]

    def close(self) -> None:
        if select.select([self], [], [], 0)[0]:
            self.pass_on()
        if self._unfinished:
            self._write(bytes(self._unfinished) + b"\n")
        os.close(self._inlet)
        os.close(self._outlet)

    def _write(self, text: bytes) -> None:
        for target in self._targets:
            # A full disk or a reader that has gone must not leave the ranks waiting on their pipes.
            with contextlib.suppress(OSError):
                rest = memoryview(text)
                while rest:
                    select.select([], [target], [])
                    rest = rest[os.write(target, rest) :]


@contextlib.contextmanager
def _passing_on(streams: list[_Stream]) -> Iterator[None]:
    """One thread writes all the lines, so none can cut into another."""
    finished, finish = os.pipe()

    def serve() -> None:
        outlets = {each.fileno(): each for each in streams}
        while finished not in (ready := select.select([finished, *outlets], [], [])[0]):
            for outlet in ready:
                outlets[outlet].pass_on()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(finish)
        thread.join()
        os.close(finished)
        for stream in streams:
            stream.close()


class RankOutput(LogsSpecs):
    """Tells PyTorch's launcher where the ranks print. Close it once they have ended."""

    def __init__(self, count: int, log_dir: str | None, overwrite: bool) -> None:
        super().__init__()
        self._files, self._attempt = contextlib.ExitStack(), contextlib.ExitStack()
        self._logs: list[BufferedWriter | None] = [None] * count
        if log_dir:
            Path(log_dir).mkdir(parents=True, exist_ok=True)
            for rank in range(count):
                path = Path(log_dir, f"workerlog.{rank}")
                file = path.open("wb") if overwrite else path.open("ab")
                self._logs[rank] = self._files.enter_context(file)

    @property
    def root_log_dir(self) -> str:
        return os.devnull

    def reify(self, envs: dict[int, dict[str, str]]) -> LogsDest:
        """Called before the ranks start, and before each restart."""
        self._attempt.close()
        error_files = dict.fromkeys(envs, os.devnull)
        if self._logs == [None]:  # A lone rank keeps the terminal, for colours and debuggers.
            return LogsDest({0: ""}, {0: ""}, error_files=error_files)
        stdouts = [_Stream(_STDOUT, log) for log in self._logs]
        stderrs = [_Stream(_STDERR, log) for log in self._logs]
        self._attempt.enter_context(_passing_on([*stdouts, *stderrs]))
        return LogsDest(
            {rank: each.path for rank, each in enumerate(stdouts)},
            {rank: each.path for rank, each in enumerate(stderrs)},
            error_files=error_files,
        )

    def close(self) -> None:
        self._attempt.close()
        self._files.close()
