"""What kind of thing each of an op's parameters is, which its kernel's annotation says."""

from __future__ import annotations

import functools
import inspect
import operator
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core.dtypes import as_dtype
from oarlock.core.op import Op
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Kind

_NUMBERS = {bool, int, float, complex}
_TENSORS = {torch.Tensor, Tensor}


@functools.cache
def kinds_of(op: Op) -> tuple[Kind, ...]:
    """In the order of the parameters. It is worked out on first use, to keep the import quick."""
    hints = typing.get_type_hints(inspect.unwrap(op.kernel), include_extras=True)
    return tuple(_kind(hints.get(name, Any)) for name in op.parameters)


def position_of(op: Op, kind: Kind) -> int | None:
    """Where the op's first parameter of that kind is."""
    kinds = kinds_of(op)
    return kinds.index(kind) if kind in kinds else None


def _kind(hint: Any) -> Kind:
    parts = set(_parts(hint)) - {type(None)}
    if stated := [each for each in parts if isinstance(each, Kind)]:
        return stated[0]
    if parts & _TENSORS:
        only = Kind.TENSOR if hint in _TENSORS else Kind.TENSORS
        return only if len(parts) == 1 else Kind.TENSOR_OR_NUMBER
    if parts and parts <= _NUMBERS:
        return Kind.NUMBERS if _holds_sequence(hint) else Kind.NUMBER
    return Kind.OTHER


def _parts(hint: Any) -> Iterator[Any]:
    """The types inside unions and sequences, or the kind that an alias states."""
    if typing.get_origin(hint) is typing.Annotated:
        yield from hint.__metadata__
    elif inner := typing.get_args(hint):
        for each in inner:
            yield from _parts(each)
    else:
        yield hint


def _holds_sequence(hint: Any) -> bool:
    is_one = typing.get_origin(hint) in (Sequence, tuple)
    return is_one or any(map(_holds_sequence, typing.get_args(hint)))


def canonical(op: Op, args: Sequence[Any]) -> list[Any]:
    """The arguments in the one form that a program holds, so that nothing parses them again.

    An axis counts from the front. Axes and a shape are lists. A dtype is a `dtype`. A tensor in
    place of any of them stays, as does what the kernel is going to refuse.
    """
    first = args[0] if isinstance(args[0], list | tuple) else args[:1]
    rank = max((each.ndim for each in first if isinstance(each, Tensor)), default=0)
    return [_canonical(kind, arg, rank) for kind, arg in zip(kinds_of(op), args, strict=True)]


def _canonical(kind: Kind, arg: Any, rank: int) -> Any:
    if arg is None or isinstance(arg, Tensor):
        return arg
    try:
        match kind:
            case Kind.AXIS:
                axis = operator.index(arg)
                return axis % rank if -rank <= axis < 0 else axis
            case Kind.AXES:
                return [_canonical(Kind.AXIS, each, rank) for each in _listed(arg)]
            case Kind.SHAPE:
                return [x if isinstance(x, Tensor) else operator.index(x) for x in _listed(arg)]
            case Kind.DTYPE:
                return as_dtype(arg)
    except TypeError:
        pass
    return arg


def _listed(arg: Any) -> Iterable[Any]:
    return arg if isinstance(arg, list | tuple | range | np.ndarray) else [arg]
