"""Reading image files, with Pillow or OpenCV. Both are optional, and imported on first use."""

from __future__ import annotations

import importlib
import os
from typing import Any

_BACKENDS = ("pil", "cv2", "tensor")
_PACKAGES = {"PIL": "Pillow", "cv2": "OpenCV"}
_backend = "pil"


def library(module: str) -> Any:
    """A module of Pillow or OpenCV."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = _PACKAGES[module.partition(".")[0]]
        raise ImportError(f"this needs {package}: pip install 'oarlock[vision]'") from error


def checked_backend(backend: str | None, allowed: tuple[str, ...] = ("pil", "cv2")) -> str:
    """`backend`, or the current one if it is None."""
    backend = _backend if backend is None else backend
    if backend not in allowed:
        raise ValueError(f"the image backend must be one of {allowed}, got {backend!r}")
    return backend


def set_image_backend(backend: str) -> None:
    """Chooses what datasets give: Pillow images for 'pil', and arrays for 'cv2'."""
    global _backend
    _backend = checked_backend(backend, _BACKENDS)


def get_image_backend() -> str:
    """What `set_image_backend` chose, which is 'pil' at first."""
    return _backend


def image_load(path: str | os.PathLike[str], backend: str | None = None) -> Any:
    """A Pillow image for the backend 'pil', and an array in BGR order for 'cv2'."""
    if checked_backend(backend) == "pil":
        return library("PIL.Image").open(path)
    image = library("cv2").imread(os.fspath(path))
    if image is None:
        raise OSError(f"cannot read an image from {os.fspath(path)!r}")
    return image
