"""The one door: public function -> precision policy -> the active mode.

The policy is a context variable, so each thread and each asyncio task has its own. So is the mode,
but outside every `running_in` block it is the process's, which `enable_static` switches.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from numpy import ndarray

from oarlock.core.array_arguments import without_arrays
from oarlock.core.interception import block_mode
from oarlock.core.mode import EAGER, Mode
from oarlock.core.op import Op
from oarlock.core.precision import Policy, Uncast, widened_if_mixed

_Setting = TypeVar("_Setting")

active_policy: ContextVar[Policy | None] = ContextVar("policy", default=None)
_process_mode = EAGER


def dispatch(op: Op, args: Sequence[Any]) -> Any:
    """Casts `args`, which are in the order of the op's parameters, and has the mode run it."""
    mode, policy = block_mode.get(_process_mode), active_policy.get()
    for arg in args:
        if type(arg) is ndarray:
            args = without_arrays(op, args, mode.constant)
            break
    if policy is not None:
        if policy.float8 is not None:
            return policy.float8.run(policy, mode, op, args)
        args = policy.cast(op, args)
    elif op.one_dtype:
        args = widened_if_mixed(op, args)
    return mode.apply(op, args)


def active_mode() -> Mode:
    return block_mode.get(_process_mode)


def auto_cast_policy() -> Policy | None:
    """The active policy, if an `auto_cast` block is casting."""
    policy = active_policy.get()
    return None if isinstance(policy, Uncast) else policy


def set_process_mode(mode: Mode) -> Mode:
    """Returns the mode that it replaced."""
    global _process_mode
    replaced, _process_mode = _process_mode, mode
    return replaced


class _Scoped(Generic[_Setting]):
    """Sets a variable inside a `with` block. A generator would cost more than a small op does."""

    _variable: ContextVar[_Setting]

    def __init__(self, setting: _Setting) -> None:
        self._setting = setting

    def __enter__(self) -> None:
        self._token = self._variable.set(self._setting)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


class casting(_Scoped[Policy | None]):
    """Applies a policy inside a `with` block. None turns casting off."""

    _variable = active_policy


class running_in(_Scoped[Mode]):
    """Makes a mode the active one inside a `with` block."""

    _variable = block_mode
