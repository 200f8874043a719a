"""Where the files of the standard datasets are. Nothing is ever downloaded."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def data_home() -> str:
    """The folder that Paddle downloads to, so that its files are found."""
    return os.path.expanduser(os.path.join("~", ".cache", "paddle", "dataset"))


def located(given: PathLike | None, argument: str, folder: str, name: str) -> Path:
    """The path that `argument` gives, or else the file's in Paddle's cache."""
    path = Path(data_home(), folder, name) if given is None else Path(given)
    if not path.is_file():
        advice = f"; Oarlock does not download, so put it there or pass {argument}"
        raise FileNotFoundError(f"there is no file {path}{advice if given is None else ''}")
    return path
