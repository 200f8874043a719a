"""`paddle._C_ops`: Paddle's raw ops, which take all their arguments by position."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from oarlock.base.raw_ops import positional as _positional


def __getattr__(name: str) -> _Callable[..., _Any]:
    return globals().setdefault(name, _positional.op_named(name))
