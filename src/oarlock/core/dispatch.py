"""The one door: public function -> precision policy -> the active mode.

Both settings are context variables, so each thread and each asyncio task has its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from oarlock.core.eager import run_kernel
from oarlock.core.op import Op
from oarlock.core.precision import Policy

# A mode gives a call its meaning. Eager runs the kernel; a recorder would note the call instead.
Mode: TypeAlias = Callable[[Op, Sequence[Any]], Any]

active_mode: ContextVar[Mode] = ContextVar("mode", default=run_kernel)
active_policy: ContextVar[Policy | None] = ContextVar("policy", default=None)


def dispatch(op: Op, args: Sequence[Any]) -> Any:
    policy = active_policy.get()
    if policy is not None:
        args = policy.cast(op, args)
    return active_mode.get()(op, args)


class casting:
    """Applies `policy` inside a `with` block. None turns casting off."""

    __slots__ = ("_policy", "_token")

    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy

    def __enter__(self) -> None:
        self._token = active_policy.set(self._policy)

    def __exit__(self, *exception: object) -> None:
        active_policy.reset(self._token)
