"""Keeps a forked child off its parent's OpenMP team, whose threads a fork does not copy."""

from __future__ import annotations

import os

import torch

_is_child = False


def is_forked_child() -> bool:
    return _is_child


def _enter_child() -> None:
    global _is_child
    _is_child = True
    # Nothing says whether the parent had started the team. If it had, PyTorch's own ops would wait
    # for ever for the missing threads.
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_enter_child)
