"""Fetches files into Paddle's cache folder, so that either framework finds the other's.

`_decompress` and `_get_unique_endpoints` have Paddle's private names, since libraries import them.
"""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import tarfile
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from oarlock.checkpoint.atomic import replacing

__all__ = ["get_weights_path_from_url"]

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
_TIMEOUT_SECONDS = 60

logger = logging.getLogger(__name__)


def is_url(path: str) -> bool:
    """Whether `path` is an http or https address."""
    return path.startswith(("http://", "https://"))


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """The path of a file in `WEIGHTS_HOME`, which is downloaded if it is not there."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def get_path_from_url(
    url: str,
    root_dir: str,
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """The path of `url`'s file in `root_dir`, or of what it unpacks to if it is an archive.

    A file that is there already, with the right `md5sum`, is kept unless `check_exist` is False.
    """
    name = PurePosixPath(urllib.parse.urlsplit(url).path).name
    if not is_url(url) or name in ("", ".."):
        raise ValueError(f"{url!r} is not the http or https address of a file")
    if method != "get":
        raise ValueError(f"method must be 'get', got {method!r}")
    path = Path(root_dir, name)
    if not (check_exist and path.is_file() and _has_checksum(path, md5sum)):
        _download(url, path, md5sum)
    is_archive = decompress and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path))
    return _decompress(str(path)) if is_archive else str(path)


def _has_checksum(path: os.PathLike[str], md5sum: str | None) -> bool:
    with open(path, "rb") as file:
        return md5sum is None or hashlib.file_digest(file, "md5").hexdigest() == md5sum


def _download(url: str, path: Path, md5sum: str | None) -> None:
    logger.info("downloading %s to %s", url, path)
    try:
        with replacing(path) as partial:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                with open(partial, "wb") as file:
                    shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError(f"the last {response.length} bytes did not arrive")
            if not _has_checksum(partial, md5sum):
                raise OSError(f"its MD5 sum is not {md5sum}")
    except OSError as error:
        raise RuntimeError(f"cannot download {url} to {path}: {error}") from error


def _decompress(fname: str) -> str:
    """Unpacks an archive beside itself. Several files or folders get a folder of its name."""
    archive = Path(fname)
    if not (tarfile.is_tarfile(archive) or zipfile.is_zipfile(archive)):
        raise TypeError(f"{fname} is neither a tar nor a zip file")
    with tarfile.open(fname) if tarfile.is_tarfile(fname) else zipfile.ZipFile(fname) as opened:
        members = opened.getnames() if isinstance(opened, tarfile.TarFile) else opened.namelist()
        paths = [PurePosixPath(each) for each in members]
        if outside := [each for each in paths if each.is_absolute() or ".." in each.parts]:
            raise ValueError(f"{fname} would write outside its folder: {outside[0]}")
        tops = {each.parts[0] for each in paths if each.parts}
        folder = archive.parent if len(tops) == 1 else archive.with_suffix("")
        if isinstance(opened, tarfile.TarFile):
            opened.extractall(folder, filter="data")
        else:
            opened.extractall(folder)
    return str(folder / tops.pop() if len(tops) == 1 else folder)


def _get_unique_endpoints(trainer_endpoints: Iterable[str]) -> set[str]:
    """One `host:port` for each host: the process that downloads there."""
    by_host = {each.partition(":")[0]: each for each in sorted(trainer_endpoints, reverse=True)}
    return set(by_host.values())
