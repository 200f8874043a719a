"""Paddle's advice to its executor. Ours makes the same plan with or without it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from oarlock.core.places import CPUPlace, is_place_name
from oarlock.ir import Program


class BuildStrategy(SimpleNamespace):
    """Switches for Paddle's fusion and memory passes. Any can be set, and none changes a result."""


class CompiledProgram:
    """A program for `Executor.run`, which compiles every program anyway."""

    def __init__(self, program_or_graph: Program, build_strategy: Any = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"expected a Program, got {type(program_or_graph).__name__}")
        self.program = program_or_graph


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Labels ops for Paddle's graph viewers. Here each op has its layer's name and its line."""
    yield


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Asks for the block's ops to run on a device. Here a whole program runs on its executor's."""
    if device and not is_place_name(device):
        raise ValueError(f"device must be one such as 'cpu' or 'gpu:0', got {device!r}")
    yield


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """A list of CPU places, by default one."""
    return [CPUPlace()] * (1 if device_count is None else device_count)
