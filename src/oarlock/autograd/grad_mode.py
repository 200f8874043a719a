"""Whether ops record history. The mode is PyTorch's, so it is per thread and binds both libraries.

Each class is a context manager and a decorator. A decorated generator has the mode only while it
runs, not between its items.
"""

from __future__ import annotations

import torch


class no_grad(torch.no_grad):
    """Results computed inside have `stop_gradient=True`.

    It is a `with` block, or a decorator. Nothing is kept for backward.
    """


class enable_grad(torch.enable_grad):
    """Records history again, inside `no_grad`."""


class set_grad_enabled(torch.set_grad_enabled):
    """Sets the mode at once: for good as a plain call, or else for a block or a function."""

    def __init__(self, mode: bool) -> None:
        if callable(mode):
            raise TypeError("set_grad_enabled needs a mode: write @set_grad_enabled(False)")
        super().__init__(bool(mode))


def is_grad_enabled() -> bool:
    """Whether ops record history in this thread."""
    return torch.is_grad_enabled()
