"""Replacing files so that, whatever happens, their names hold the old contents or the new."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from oarlock.checkpoint import journal
from oarlock.checkpoint.journal import PathLike


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary file that takes `path`'s place, and its permissions, if the block ends.

    Missing folders are made, and a symbolic link keeps pointing at the file.
    """
    with replacing_together([path]) as (temporary,):
        yield temporary


@contextmanager
def replacing_together(paths: Sequence[PathLike]) -> Iterator[list[Path]]:
    """`replacing` for files that differ only in their suffix. All are replaced, or none is."""
    with ExitStack() as stack:
        temporaries, modes = zip(*[stack.enter_context(_temporary(x)) for x in paths], strict=True)
        yield list(temporaries)
        for temporary, mode in zip(temporaries, modes, strict=True):
            journal.flush(temporary)
            temporary.chmod(mode)
        journal.commit(dict(zip(map(Path, paths), temporaries, strict=True)))


@contextmanager
def _temporary(path: PathLike) -> Iterator[tuple[Path, int]]:
    """An empty file beside the one that `path` leads to, and the permissions that it should get."""
    target = Path(os.path.realpath(path))
    exists = target.exists()
    if not os.path.basename(path) or (exists and not target.is_file()):
        raise ValueError(f"cannot save to {os.fspath(path)!r}: it is not the name of a plain file")
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot save to {os.fspath(path)!r}: the file is read-only")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        temporary.touch(0o600 if exists else 0o666, exist_ok=False)
        yield temporary, stat.S_IMODE((target if exists else temporary).stat().st_mode)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def reading_together(paths: Sequence[PathLike]) -> Iterator[Sequence[BinaryIO | None]]:
    """Each file, or None if there is none, as the last finished save left them all."""
    while True:
        with ExitStack() as stack:
            try:
                with journal.locked(Path(paths[0]).parent, is_shared=True):
                    sources = [*map(journal.last_whole, paths)]
                    files: list[Any] = [x and stack.enter_context(x.open("rb")) for x in sources]
                    # Where there are no locks, a save may have begun meanwhile.
                    is_one_save = all(map(_is_still, files, map(journal.last_whole, paths)))
            except FileNotFoundError:  # A save has just finished, and removed its backups.
                continue
            if is_one_save:
                yield files
                return


def _is_still(file: BinaryIO | None, source: Path | None) -> bool:
    if file is None or source is None:
        return file is source
    return os.path.samestat(os.fstat(file.fileno()), source.stat())
