"""Renaming several files as one step, which no file system offers.

Each old file gets a second, hidden name, and a journal lists them until the last rename is done.
A failure puts the old files back. A killed process cannot, so while there is a journal readers take
the old files by their hidden names, and the next save puts them back first.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from oarlock.core.interrupts import Uninterrupted

PathLike: TypeAlias = str | os.PathLike[str]

_TAIL_BYTES = 1 << 20


class _Change(NamedTuple):
    """A journal has one for each suffix."""

    existed: bool
    # Of the new file. One that somebody has put there since is left alone.
    fingerprint: str


def commit(temporaries: Mapping[Path, Path]) -> None:
    """Moves each temporary file to its path. The paths differ only in their suffix."""
    first = next(iter(temporaries))
    if len(temporaries) == 1 and not _journal_of(first).exists():
        temporaries[first].replace(_real(first))
        _flush_folder(first)
        return
    with locked(first.parent), Uninterrupted():
        _undo(first)
        try:
            _write_journal(temporaries)
            for path, temporary in temporaries.items():
                _back_up(path)
                temporary.replace(_real(path))
                _flush_folder(path)
            _journal_of(first).unlink(missing_ok=True)
        except BaseException:
            _undo(first)
            raise
        _flush_folder(_journal_of(first))
        for path in temporaries:
            _backup_of(path).unlink(missing_ok=True)


def last_whole(path: PathLike) -> Path | None:
    """The file that holds what the last finished save wrote to `path`, if there is one."""
    # The save may have been to a link, or this may be a link to what it wrote.
    for name in (Path(path), _real(path)):
        change = _read_journal(name).get(name.suffix)
        if change and _was_made(change, name):
            if not change.existed:
                return None
            if _backup_of(name).is_file():
                return _backup_of(name)
    return Path(path) if os.path.isfile(path) else None


def flush(path: Path, flags: int = os.O_WRONLY) -> None:
    """Waits until the file is on disk."""
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flush_folder(path: Path) -> None:
    # A new name is durable once its folder is. Windows and some mounts cannot sync a folder.
    with suppress(OSError):
        flush(_real(path).parent, os.O_RDONLY)


def _write_journal(temporaries: Mapping[Path, Path]) -> None:
    changes = {}
    for path, temporary in temporaries.items():
        _backup_of(path).unlink(missing_ok=True)
        changes[path.suffix] = _Change(path.exists(), _fingerprint(temporary))
    journal = _journal_of(next(iter(temporaries)))
    journal.write_text(json.dumps(changes), encoding="ascii")
    flush(journal)
    _flush_folder(journal)


def _read_journal(path: Path) -> dict[str, _Change]:
    try:
        changes = json.loads(_journal_of(path).read_bytes())
    except (OSError, ValueError):  # One that was cut short was followed by no rename.
        return {}
    return {suffix: _Change(*each) for suffix, each in changes.items()}


def _back_up(path: Path) -> None:
    if path.exists():
        try:
            os.link(_real(path), _backup_of(path))
        except OSError:  # The file system has no links.
            _real(path).replace(_backup_of(path))


def _undo(member: Path) -> None:
    for suffix, change in _read_journal(member).items():
        path = member.with_suffix(suffix)
        if _was_made(change, path):
            if not change.existed:
                _real(path).unlink(missing_ok=True)
            elif _backup_of(path).exists():
                _backup_of(path).replace(_real(path))
            _flush_folder(path)
        _backup_of(path).unlink(missing_ok=True)
    _journal_of(member).unlink(missing_ok=True)


def _was_made(change: _Change, path: Path) -> bool:
    """Whether the old file has left `path`."""
    try:
        return _fingerprint(path) == change.fingerprint
    except FileNotFoundError:
        return True


def _fingerprint(path: Path) -> str:
    """It survives copying the folder. A checkpoint's tail has the checksum of all the rest."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _TAIL_BYTES, 0))
        return f"{size} {hashlib.sha256(file.read()).hexdigest()}"


@contextmanager
def locked(folder: Path, is_shared: bool = False) -> Iterator[None]:
    """Keeps a save apart from readers and from other saves, where the system can."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX)
                # Closing would not unlock it for a worker that was forked meanwhile.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _real(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def _journal_of(path: Path) -> Path:
    return _hidden(path.parent, path.stem, "journal")


def _backup_of(path: Path) -> Path:
    return _hidden(_real(path).parent, _real(path).name, "old")


def _hidden(folder: Path, name: str, kind: str) -> Path:
    """The name is cut, since it may be as long as names can be."""
    return folder / f".{name[:40]}.{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}.{kind}"
