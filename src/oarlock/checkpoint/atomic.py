"""Replacing a file so that, whatever happens, its name holds the old contents or the new."""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary file that takes `path`'s place, and its permissions, if the block ends.

    Missing folders are made, and a symbolic link keeps pointing at the file.
    """
    target = Path(os.path.realpath(path))
    exists = target.exists()
    if not os.path.basename(path) or (exists and not target.is_file()):
        raise ValueError(f"cannot save to {os.fspath(path)!r}: it is not the name of a plain file")
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot save to {os.fspath(path)!r}: the file is read-only")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.tmp")
    temporary.touch(0o600 if exists else 0o666, exist_ok=False)
    try:
        mode = stat.S_IMODE((target if exists else temporary).stat().st_mode)
        yield temporary
        _flush(temporary, os.O_WRONLY)
        temporary.chmod(mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    # The new name is durable once its folder is. Windows and some mounts cannot sync a folder.
    with suppress(OSError):
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
