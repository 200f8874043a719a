"""Follows the attributes that code could read, where it does not say which it does."""

from __future__ import annotations

import argparse
import gc
import io
import random
import weakref
from collections.abc import Collection, Iterable, Iterator, MappingView
from contextvars import ContextVar
from types import FunctionType, GeneratorType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from oarlock.core.tensor import Tensor
from oarlock.jit.plain import is_plain
from oarlock.jit.reach import (
    SEQUENCES,
    Reach,
    is_librarys,
    is_oarlocks,
    is_opaque,
    parts_of,
    value_of,
)
from oarlock.jit.rewriting.snapshots import UNSET, contents_of, table_of
from oarlock.jit.rewriting.symbolic import Opaque
from oarlock.nn import Layer

# Formatting or comparing one of these reads all its attributes, and runs no code of the user's.
NAMESPACES = (SimpleNamespace, argparse.Namespace)
# What these give out cannot be put back, so they are refused before the code gets them.
_STREAMS = (Iterator, random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def search(reach: Reach, roots: Iterable[Any], names: Collection[str] | None) -> list[Any]:
    """All that items and the attributes `names` lead to, or any attributes if that is None."""
    found = [*roots]
    count, seen = len(found), dict[int, Any]()
    for at, thing in enumerate(found):
        if id(thing) in seen or is_plain(thing) or thing is UNSET or isinstance(thing, Opaque):
            continue
        seen[id(thing)] = thing
        found += items_of(thing) + parts_of(thing) + _insides(reach, thing)
        if names is not None:
            found += [value for name in names for value in reach.read(thing, name)]
        elif _is_data(thing) or (at < count and isinstance(thing, ModuleType | type)):
            found += reach.read_all(thing)
    return [*seen.values()]


def items_of(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return [*dict.keys(thing), *dict.values(thing)]
    return [*thing] if isinstance(thing, SEQUENCES) else []


def _insides(reach: Reach, thing: Any) -> list[Any]:
    """What a library gives out of `thing`, when that is indexed or looped over."""
    if isinstance(thing, Layer):
        return [*vars(thing).get("_sub_layers", {}).values()]
    if isinstance(thing, np.ndarray) and thing.dtype == object:
        return [*thing.flat]
    if isinstance(thing, weakref.ref):
        return [thing()]
    if isinstance(thing, ContextVar):
        return [value_of(thing)]
    if isinstance(thing, MappingProxyType | MappingView):
        return gc.get_referents(thing)
    if isinstance(thing, Tensor | np.ndarray | torch.Tensor) or is_opaque(thing):
        return []
    if isinstance(thing, Iterator):
        held = [] if thing in reach else gc.get_referents(thing)
        if type(thing) is GeneratorType and thing.gi_frame is not None:
            held = [*thing.gi_frame.f_locals.values()]
        return held
    is_wrapper = isinstance(thing, Collection) and not isinstance(thing, (dict, *SEQUENCES))
    if is_wrapper and any(map(is_librarys, type(thing).__mro__[:-1])):
        return [*(table_of(thing) or {}).values()]
    return []


def _is_data(thing: Any) -> bool:
    """Not code, and not a library's machinery, such as a logger or a queue."""
    if isinstance(thing, ModuleType | type | FunctionType) or is_opaque(thing):
        return False
    kind = type(thing)
    is_local = kind.__name__ == "_local"
    return is_local or isinstance(thing, NAMESPACES) or is_oarlocks(kind) or not is_librarys(kind)


def stream_in(reach: Reach, value: Any, spares_files: bool = False) -> Any:
    """An iterator or a generator of random numbers from outside that `value` is or holds."""
    found, seen = [value], set[int]()
    for thing in found:
        if id(thing) in reach.things and id(thing) not in seen:
            seen.add(id(thing))
            if isinstance(thing, _STREAMS) and not (spares_files and isinstance(thing, io.IOBase)):
                return thing
            found += items_of(thing)
    return None


def variables_of(function: FunctionType) -> dict[str, Any]:
    """What a function holds: its closure's variables, and the defaults of its parameters."""
    code, defaults = function.__code__, function.__defaults__ or ()
    cells = zip(code.co_freevars, map(contents_of, function.__closure__ or ()), strict=True)
    names = reversed(code.co_varnames[: code.co_argcount])
    given = zip(names, reversed(defaults), strict=False)
    return {**dict(cells), **dict(given), **(function.__kwdefaults__ or {})}
