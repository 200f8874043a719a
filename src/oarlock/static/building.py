"""Turning static mode on, choosing the programs, and declaring their inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oarlock import ops
from oarlock.core import dtypes, names
from oarlock.core.dispatch import active_mode, set_process_mode
from oarlock.core.dtypes import DTypeLike
from oarlock.core.errors import checked_integer
from oarlock.core.mode import EAGER
from oarlock.core.places import set_device, torch_device
from oarlock.core.tensor import Tensor
from oarlock.ir import Program, TensorType, Value
from oarlock.ir.types import UNKNOWN
from oarlock.static.mode import STATIC


def enable_static() -> None:
    """From now on, in every thread, ops are recorded into the default main program."""
    set_process_mode(STATIC)


def disable_static(place: Any = None) -> None:
    """Goes back to running ops at once, on `place` if it is given."""
    if place is not None:
        set_device(place)
    set_process_mode(EAGER)


def in_dynamic_mode() -> bool:
    """Whether ops run at once."""
    return not active_mode().is_recording


def in_pir_mode() -> bool:
    """Whether ops are recorded."""
    return active_mode().is_recording


def default_main_program() -> Program:
    """The program that ops are recorded into."""
    return STATIC.main


def default_startup_program() -> Program:
    """The program that initialises the main one's parameters and other state."""
    return STATIC.startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Makes these the default programs inside the block."""
    if not isinstance(main_program, Program) or not isinstance(startup_program, Program | None):
        raise TypeError("program_guard takes a main Program, and optionally a startup Program")
    if startup_program is not None or main_program.startup is None:
        main_program.startup = STATIC.startup if startup_program is None else startup_program
    outer, STATIC.block = STATIC.block, main_program.global_block()
    try:
        yield
    finally:
        STATIC.block = outer


def data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0
) -> Value:
    """An input that is fed by `name`. A size of None or -1 may change from run to run.

    What is fed is always a plain tensor, whatever `lod_level` says.
    """
    if active_mode() is not STATIC:
        raise RuntimeError("static.data needs static mode: call paddle.enable_static() first")
    if not isinstance(name, str) or not isinstance(shape, list | tuple):
        raise TypeError(f"data takes a name and a list of sizes, got {name!r} and {shape!r}")
    if STATIC.block.parent_block is not None:
        raise ValueError(f"declare {name!r} before the branch or loop that uses it")
    earlier = STATIC.program.named_ops.get(name)
    if earlier is not None and earlier.returned[0].persistable:
        raise ValueError(f"{name!r} is already the name of a parameter or other state")
    sizes = [
        checked_integer(f"each size of {name}", UNKNOWN if n is None else n, at_least=UNKNOWN)
        for n in shape
    ]
    return STATIC.feed(name, TensorType(tuple(sizes), dtypes.FROM_TORCH[dtypes.torch_dtype(dtype)]))


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """A tensor that the startup program fills with `value`, and that keeps what runs write to it.

    That is so whatever `persistable` says.
    """
    if force_cpu and torch_device().type != "cpu":
        raise NotImplementedError(
            "force_cpu is not supported: state is kept where the program runs"
        )
    mode = active_mode()
    with mode.setup():
        return mode.state(ops.full(shape, value, dtype), name or names.generate("global_var"))


def setitem(x: Tensor, index: Any, value: Any) -> Tensor:
    """Does `x[index] = value`, and returns `x`."""
    x[index] = value
    return x
