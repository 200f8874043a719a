"""The precision policy: which dtype each op runs in under `auto_cast`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock.core.dtypes import FROM_TORCH
from oarlock.core.op import OPS, Casts, Op, Precision
from oarlock.core.tensor import Tensor

_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Policy:
    """One `auto_cast` setting. Equal settings compare equal, so a policy can key a cache."""

    level: str
    half: torch.dtype
    promote: bool = True
    white: frozenset[str] = frozenset()
    black: frozenset[str] = frozenset()
    _decided: dict[Op, torch.dtype | None] = field(default_factory=dict, compare=False, repr=False)

    def fixed_dtype(self, op: Op) -> torch.dtype | None:
        """The dtype that `op` runs in whatever it is given, or None if it follows its inputs."""
        for listed in filter(None, (op, op.listed_with)):
            if self.black & listed.spellings:
                return torch.float32
            if self.white & listed.spellings:
                return self.half
        if op.precision is Precision.HALF:
            return self.half
        if self.level == "OD" or op.precision is Precision.FLOAT32:
            return torch.float32
        if self.level == "O1":
            return torch.float32 if op.precision is Precision.FLOAT32_AT_O1 else None
        return None if self.promote else self.half

    def cast(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        """The arguments that `op` should run with."""
        if op.precision is Precision.EXEMPT:
            return args
        try:
            target = self._decided[op]
        except KeyError:
            target = self._decided[op] = self.fixed_dtype(op)
        if target is None:
            voters = args[:1] if op.casts is Casts.FIRST else args
            target = torch.float32 if torch.float32 in _dtypes(voters) else self.half

        if op.casts is Casts.RESULT:
            if torch.float64 in _dtypes(args):
                return args
            return (*args[:-1], FROM_TORCH[target])
        if op.casts is Casts.FIRST and target is not torch.float32:
            return (_cast(args[0], target), *args[1:])
        if spared := op.writes if target is torch.float32 else op.writes + op.never_narrowed:
            named = zip(op.parameters, args, strict=True)
            return [arg if name in spared else _cast(arg, target) for name, arg in named]
        return [_cast(arg, target) for arg in args]


def _dtypes(args: Iterable[Any]) -> Iterator[torch.dtype]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg._data.dtype
        elif type(arg) in (list, tuple):
            yield from _dtypes(arg)


def _cast(arg: Any, target: torch.dtype) -> Any:
    # Casts are never cached: one made under `no_grad` would cut a later call's gradient.
    if isinstance(arg, Tensor):
        current = arg._data.dtype
        return arg.astype(target) if current is not target and current in _CASTABLE else arg
    if type(arg) in (list, tuple):
        return type(arg)(_cast(each, target) for each in arg)
    return arg


@functools.lru_cache(maxsize=1)
def _spellings_of(op_count: int) -> frozenset[str]:
    return frozenset().union(*(op.spellings for op in OPS.values()))


def known_op_names() -> frozenset[str]:
    """Every name that a custom list may hold. It is worked out again when ops are added."""
    return _spellings_of(len(OPS))
