"""The one door: public function -> precision policy -> the active mode.

Both settings are context variables, so each thread and each asyncio task has its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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


@contextmanager
def casting(policy: Policy | None) -> Iterator[None]:
    """Applies `policy` inside the block. None turns casting off."""
    token = active_policy.set(policy)
    try:
        yield
    finally:
        active_policy.reset(token)
