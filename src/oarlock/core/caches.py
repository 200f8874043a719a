"""Files that only save time. Any number of processes may share, damage or delete them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

import torch

from oarlock.core import IMPORTED_NS

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    if chosen := os.environ.get("OARLOCK_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "oarlock")


@functools.cache
def installation() -> str:
    """Changes with any of our source files, or PyTorch's version."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    states = [
        (str(path), (x := path.stat()).st_size, x.st_mtime_ns, x.st_ctime_ns) for path in files
    ]
    # After an upgrade under its feet, this process may hold modules of both versions.
    own = [os.getpid(), IMPORTED_NS] if any(each[-1] > IMPORTED_NS for each in states) else []
    return hashlib.sha256(repr((torch.__version__, states, own)).encode()).hexdigest()


def read(key: object) -> bytes | None:
    """What was written under `repr(key)`, if it is whole."""
    try:
        contents = _path(key).read_bytes()
    except OSError:
        return None
    digest, data = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
    return data if digest == hashlib.sha256(data).digest() else None


def write(key: object, data: bytes) -> None:
    """A read-only or full disk is not an error."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(data).digest() + data)
        os.replace(file.name, path)


def _path(key: object) -> Path:
    return cache_directory() / hashlib.sha256(repr(key).encode()).hexdigest()
