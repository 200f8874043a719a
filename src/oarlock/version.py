"""`paddle.version`: the release of Paddle whose API this is, and what PyTorch was built with."""

from __future__ import annotations

import torch

__all__ = ["commit", "cuda", "cudnn", "full_version", "major", "minor", "patch", "rc", "show"]

full_version = "3.3.1"
major, minor, patch = full_version.split(".")
rc = "0"
# No commit of Paddle's built this.
commit = "Unknown"


def cuda() -> str:
    """CUDA's version, or 'False'."""
    return str(torch.version.cuda or False)


def cudnn() -> str:
    """cuDNN's version, or 'False'."""
    number = torch.backends.cudnn.version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}" if number else "False"


def show() -> None:
    """Prints these versions."""
    shown = {"full_version": full_version, "major": major, "minor": minor, "patch": patch, "rc": rc}
    for name, value in (shown | {"cuda": cuda(), "cudnn": cudnn()}).items():
        print(f"{name}: {value}")
