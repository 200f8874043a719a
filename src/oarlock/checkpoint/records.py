"""The objects that settings are made of, from their pickled parts, with none of their own code.

A class is only looked up, in a module that is imported already. Nothing here calls it.
"""

from __future__ import annotations

import argparse
import dataclasses
import enum
import inspect
import pathlib
import sys
import types
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.checkpoint import piece_records
from oarlock.checkpoint.limits import Refused
from oarlock.core import dtypes
from oarlock.core.generator_state import PADDLES_NAME, GeneratorState
from oarlock.core.places import Place

_PATHS = (pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
# With one of these, a class decides for itself what is saved, or runs when its object is dropped.
_OWN_CODE = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__del__")


class PaddleDType:
    """Real Paddle pickles a dtype as an empty object, and then gives it one of these numbers."""

    numbers: dict[int, str]


def _paddle_dtype(**numbers: int) -> type:
    return type("dtype", (PaddleDType,), {"numbers": {at: x for x, at in numbers.items()}})


_PADDLE_DTYPES = {
    "paddle.dtype": _paddle_dtype(
        bool=1, uint8=2, int8=3, int16=5, int32=7, int64=9, float32=10, float64=11,
        complex64=12, complex128=13, float16=15, bfloat16=16, float8_e4m3fn=17, float8_e5m2=18,
    ),
    "paddle.base.libpaddle.VarDesc.VarType": _paddle_dtype(
        bool=0, int16=1, int32=2, int64=3, float16=4, float32=5, float64=6, uint8=20, int8=21,
        bfloat16=22, complex64=23, complex128=24, float8_e4m3fn=32, float8_e5m2=33,
    ),
}  # fmt: skip
_PADDLES_CLASSES = _PADDLE_DTYPES | piece_records.CLASSES | {".".join(PADDLES_NAME): GeneratorState}


def imported(module: str, name: str) -> Any:
    """What a dotted name stands for, or None. It imports nothing, and asks no `__getattr__`."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        if not issubclass(type(found), type | types.ModuleType):
            return None
        found = inspect.getattr_static(found, part, None)
    return found


def harmless(module: str, name: str) -> Any:
    """The dtype, or the class that this module can make objects of. None for anything else."""
    if paddles := _PADDLES_CLASSES.get(f"{module}.{name}"):
        return paddles
    # Python 3.13 alone keeps paths in a module of their own.
    found = imported("pathlib" if module == "pathlib._local" else module, name)
    if type(found) in (dtypes.dtype, torch.dtype):
        return found
    if not issubclass(type(found), type):
        return None
    is_known = any(found is each for each in (*_PATHS, *_NAMESPACES, torch.device))
    is_place = issubclass(found, Place) and found.__module__ == Place.__module__
    return found if is_known or is_place or _is_enum(found) or _is_plain_dataclass(found) else None


def _is_enum(kind: Any) -> bool:
    return issubclass(type(kind), enum.EnumType)


def _is_plain_dataclass(kind: type) -> bool:
    if inspect.getattr_static(kind, "__dataclass_fields__", None) is None:
        return False
    methods = [vars(base)[x] for base in kind.__mro__[:-1] for x in _OWN_CODE if x in vars(base)]
    return all(getattr(each, "__module__", None) == "dataclasses" for each in methods)


def called(kind: Any, arguments: Sequence[Any]) -> Any:
    """What `kind(*arguments)` would give."""
    if _is_enum(kind):
        return _member_with(kind, *arguments)
    if not all(type(each) in (str, int) for each in arguments):
        raise TypeError("a path or a device is made of more than text and numbers")
    if kind is torch.device:
        return torch.device(*arguments)
    if kind in _PATHS:
        # Another system's paths can be named, but not used.
        is_foreign = issubclass(kind, pathlib.Path) and kind is not type(pathlib.Path())
        pure = _PATHS[issubclass(kind, pathlib.PureWindowsPath)]
        return (pure if is_foreign else kind)(*arguments)
    if kind is types.SimpleNamespace and not arguments:
        return kind()
    raise TypeError("it calls an object, or a class that is not saved as a call")


def _member_with(kind: Any, value: Any) -> Any:
    for member in kind.__members__.values():
        if member._value_ == value:
            return member
    if issubclass(kind, enum.Flag) and type(value) is int:
        # The standard way to combine flags, rather than the class's own.
        return vars(enum.Flag)["_missing_"].__func__(kind, value)
    raise Refused(f"it holds a {kind.__qualname__} whose value is no member's now")


def member_named(kind: Any, name: str) -> Any:
    """An enum's member, or None."""
    return kind.__members__.get(name) if _is_enum(kind) else None


def blank(kind: Any) -> Any:
    """An object with no attributes yet."""
    if _is_enum(kind) or kind in _PATHS:
        raise TypeError("an enum or a path is made without its value")
    return object.__new__(kind)


def can_be_filled(record: Any) -> bool:
    kind = type(record)
    is_record = kind in _NAMESPACES or issubclass(kind, Place | PaddleDType)
    return is_record or (_is_plain_dataclass(kind) and not _is_enum(kind))


def filled(record: Any, state: Any) -> Any:
    """Gives a blank object its attributes. A dtype is not filled, but replaced."""
    kind = type(record)
    if issubclass(kind, PaddleDType):
        return dtypes.as_dtype(kind.numbers[state])
    if kind is GeneratorState and type(state) is tuple:
        state = vars(GeneratorState.from_paddles(state))
    elif type(state) is list:  # A frozen dataclass with slots.
        state = dict(zip([each.name for each in dataclasses.fields(kind)], state, strict=True))
    elif type(state) is tuple:
        state = {**(state[0] or {}), **(state[1] or {})}
    for name, value in dict.items(state):
        if type(name) is not str or (issubclass(kind, Place) and type(value) is not torch.device):
            raise TypeError(f"a {kind.__name__} has a strange attribute")
        if slot := _slot(kind, name):
            slot.__set__(record, value)
        else:
            object.__getattribute__(record, "__dict__")[name] = value
    return record


def _slot(kind: type, name: str) -> Any:
    found = inspect.getattr_static(kind, name, None)
    is_slot = type(found) is types.MemberDescriptorType and not name.startswith("__")
    return found if is_slot else None
