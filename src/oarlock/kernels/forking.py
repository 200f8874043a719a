"""Keeps a forked child off its parent's OpenMP team, whose threads a fork does not copy."""

from __future__ import annotations

import os

import torch

_is_child = False
_team_started = False


def is_forked_child() -> bool:
    return _is_child


def note_team_started() -> None:
    global _team_started
    _team_started = True


def _enter_child() -> None:
    global _is_child
    _is_child = True
    # PyTorch's own ops would wait for ever for the missing threads.
    if _team_started:
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_enter_child)
