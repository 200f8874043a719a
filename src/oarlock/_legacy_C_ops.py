"""`paddle._legacy_C_ops`: raw ops by their older names. Attributes come as `"name", value`."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from oarlock.base.raw_ops import legacy as _legacy


def __getattr__(name: str) -> _Callable[..., _Any]:
    return globals().setdefault(name, _legacy.op_named(name))
