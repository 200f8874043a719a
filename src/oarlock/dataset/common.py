"""Paddle's folder of datasets."""

from __future__ import annotations

import hashlib

from oarlock.vision.datasets.files import PathLike, data_home

DATA_HOME = data_home()


def md5file(fname: PathLike) -> str:
    """The MD5 sum of a file, in hexadecimal."""
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
