"""The precision policy: which dtype each op runs in under `auto_cast`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from oarlock.core.dtypes import FROM_TORCH, HALF_TYPES, as_dtype, float32
from oarlock.core.op import OPS, Casts, Effect, Op, Precision
from oarlock.core.schema import position_of
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Kind

CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
_BLACK = (Precision.FLOAT32_AT_O1, Precision.TOTAL)


class Float8Setting(Protocol):
    """`amp.float8.Float8`, which knows of layers and so cannot be on this floor."""

    @property
    def recipe(self) -> str: ...

    def run(self, policy: Policy, mode: Any, op: Op, args: Sequence[Any]) -> Any: ...

    def parameter_behind(self, x: Any) -> Tensor | None: ...

    def follow(self, source: Any, result: Any) -> None: ...

    def finish(self) -> None: ...


@dataclass(frozen=True)
class Policy:
    """One `auto_cast` setting. Equal settings compare equal, so a policy can key a cache."""

    level: str
    half: torch.dtype
    promote: bool = True
    white: frozenset[str] = frozenset()
    black: frozenset[str] = frozenset()
    float8: Float8Setting | None = None
    _decided: dict[Op, torch.dtype | None] = field(default_factory=dict, compare=False, repr=False)
    # For `jit`, to which any other change made by a recording is an effect.
    _CACHES = ("_decided",)

    def __getstate__(self) -> dict[str, Any]:
        """Ops cannot be pickled, and the decisions can be made again."""
        return vars(self) | {"_decided": {}}

    def fixed_dtype(self, op: Op, is_total: bool = False) -> torch.dtype | None:
        """The dtype that `op` runs in whatever it is given, or None if it follows its inputs."""
        precision = Precision.TOTAL if is_total else op.precision
        for listed in filter(None, (op, op.listed_with)):
            if self.black & listed.spellings:
                return torch.float32
            if self.white & listed.spellings:
                return self.half
        if precision is Precision.HALF:
            return self.half
        if self.level == "OD" or precision is Precision.FLOAT32:
            return torch.float32
        if self.level == "O1":
            return torch.float32 if precision in _BLACK else None
        if precision is Precision.TOTAL and self.half is torch.float16:
            return torch.float32
        return None if self.promote else self.half

    def dtype_for(self, op: Op, args: Sequence[Any]) -> torch.dtype:
        """The dtype that an op which is not exempt runs in, given these arguments."""
        try:
            target = self._decided[op]
        except KeyError:
            target = self._decided[op] = self.fixed_dtype(op)
        if op.precision is Precision.FLOAT32_AT_O1 and _is_summed_loss(op, args):
            target = self.fixed_dtype(op, is_total=True)
        if target is not None:
            return target
        voters = args[:1] if op.casts is Casts.FIRST else args
        return torch.float32 if torch.float32 in _dtypes(voters) else self.half

    def cast(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        """The arguments that `op` should run with."""
        if op.precision is Precision.EXEMPT:
            return args
        return _cast_for(op, args, self.dtype_for(op, args))

    def runs_in_half(self, op: Op, args: Sequence[Any]) -> bool:
        """Only a product that would run in half may run in float8."""
        return self.dtype_for(op, args) is self.half

    def plans_float8_for(self, layer: Any) -> bool | None:
        """Whether a plan puts the layer in float8, or None if none names it."""
        return None

    def leaves_to_caller(self) -> bool:
        """Whether the op that is being saved may be cast by the `auto_cast` of whoever loads it."""
        return self is CALLERS_PRECISION


class Uncast(Policy):
    """Ops run as they do outside `auto_cast`."""

    def cast(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        return widened_if_mixed(op, args) if op.one_dtype else args


# It marks the ops that a saved program leaves to its caller's `auto_cast`.
CALLERS_PRECISION = Uncast("O0", torch.float32)


def _is_summed_loss(op: Op, args: Sequence[Any]) -> bool:
    return "reduction" in op.parameters and args[op.parameters.index("reduction")] == "sum"


def widened_if_mixed(op: Op, args: Sequence[Any]) -> Sequence[Any]:
    """What an op of `one_dtype` runs with outside `auto_cast`, as when a decorated model is
    evaluated on float32 input."""
    for arg in args:  # Most calls have nothing in half, and a generator would take as long as they.
        if arg._data.dtype in HALF_TYPES if isinstance(arg, Tensor) else type(arg) in (list, tuple):
            break
    else:
        return args
    found = set(_dtypes(args))
    if len(found) == 1 or torch.float32 not in found or found.isdisjoint(HALF_TYPES):
        return args
    named = zip(op.parameters, args, strict=True)
    if torch.float32 not in _dtypes(arg for name, arg in named if name not in op.never_narrowed):
        return args
    return _cast_for(op, args, torch.float32)


def can_keep_in_float32(op: Op) -> bool:
    """False for an op that can only pass on the dtype that it is given, such as a view."""
    is_told_dtype = _dtype_position(op) is not None and op.effect in (Effect.PURE, Effect.RANDOM)
    return op.precision is not Precision.EXEMPT or is_told_dtype


def in_float32(op: Op, args: Sequence[Any]) -> Sequence[Any]:
    """The arguments that make `op` run in float32, even if it was told to give a half result."""
    if (at := _dtype_position(op)) is not None:
        asked = next(_dtypes(args), None) if args[at] is None else as_dtype(args[at]).torch_type
        if asked in HALF_TYPES:
            args = (*args[:at], float32, *args[at + 1 :])
    return args if op.precision is Precision.EXEMPT else _cast_for(op, args, torch.float32)


def _dtype_position(op: Op) -> int | None:
    """Where the op is told its result's dtype, unless the policy is what tells it."""
    return None if op.casts is Casts.RESULT else position_of(op, Kind.DTYPE)


def _cast_for(op: Op, args: Sequence[Any], target: torch.dtype) -> Sequence[Any]:
    if op.casts is Casts.RESULT:
        if torch.float64 in _dtypes(args):
            return args
        return (*args[:-1], FROM_TORCH[target])
    if op.casts is Casts.FIRST and target is not torch.float32:
        return (cast_to(args[0], target), *args[1:])
    if spared := op.writes if target is torch.float32 else op.writes + op.never_narrowed:
        named = zip(op.parameters, args, strict=True)
        return [arg if name in spared else cast_to(arg, target) for name, arg in named]
    return [cast_to(arg, target) for arg in args]


def _dtypes(args: Iterable[Any]) -> Iterator[torch.dtype]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg._data.dtype
        elif type(arg) in (list, tuple):
            yield from _dtypes(arg)


def cast_to(arg: Any, target: torch.dtype) -> Any:
    # Casts are never cached: one made under `no_grad` would cut a later call's gradient.
    if isinstance(arg, Tensor):
        current = arg._data.dtype
        return arg.astype(target) if current is not target and current in CASTABLE else arg
    if type(arg) in (list, tuple):
        return type(arg)(cast_to(each, target) for each in arg)
    return arg


@functools.lru_cache(maxsize=1)
def _spellings_of(op_count: int) -> frozenset[str]:
    return frozenset().union(*(op.spellings for op in OPS.values()))


def known_op_names() -> frozenset[str]:
    """Every name that a custom list may hold. It is worked out again when ops are added."""
    return _spellings_of(len(OPS))
