"""Which of the libraries' functions have no effect and no hidden input."""

from __future__ import annotations

import argparse
import functools
import operator
import os
import warnings
from types import FunctionType, MethodType
from typing import Any, NoReturn, TypeGuard

import torch

from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting.snapshots import table_of
from oarlock.jit.rewriting.source import is_library
from oarlock.jit.rewriting.symbolic import Opaque
from oarlock.nn.layer import Layer

# Changes that these make to the user's objects are found afterwards, by a snapshot.
_PURE_MODULES = frozenset(
    """abc bisect builtins cmath collections contextlib copy dataclasses decimal enum fractions
    functools heapq inspect itertools json math numbers numpy oarlock operator re statistics string
    struct textwrap types typing warnings weakref""".split()  # noqa: SIM905
)
_IMPURE_NAMES = frozenset(
    """breakpoint dump fromfile fromregex genfromtxt input load loadtxt memmap open open_memmap
    tofile""".split()  # noqa: SIM905
)
# What these read is watched.
_WATCHED = ("getenv", "getenvb", "expandvars", "getLogger", "Mapping.get", "ContextVar.get")
# These can read an attribute that the code does not spell.
_REFLECTIVE_MODULES = frozenset(("copy", "dataclasses", "inspect", "json", "string"))
REFLECTIVE_NAMES = frozenset(
    """getattr hasattr vars dir attrgetter methodcaller format format_map __getattribute__
    __getstate__ __reduce__ __reduce_ex__""".split()  # noqa: SIM905
)
# These read all of a namespace.
EXAMINERS = frozenset(("str", "repr", "ascii", "eq", "ne", "contains", "index", "count"))
_place = operator.attrgetter("co_filename", "co_firstlineno")
# What `no_grad` makes of a function. That function is observed as it runs.
_GRAD_MODE_WRAPPER = _place(torch.no_grad()(lambda: None).__code__)
SETTERS = frozenset(("setattr", "delattr", "__setattr__", "__delattr__"))


def is_users(function: Any) -> TypeGuard[FunctionType]:
    return isinstance(function, FunctionType) and not is_library(function.__code__.co_filename)


def sets_grad_mode(function: Any) -> bool:
    """Newer PyTorch gives each wrapper a renamed copy of the code, so its place must tell."""
    return isinstance(function, FunctionType) and _place(function.__code__) == _GRAD_MODE_WRAPPER


def is_pure(callee: Any) -> bool:
    """For a callee that is not a function of the user's."""
    owner, name = getattr(callee, "__self__", None), getattr(callee, "__name__", "")
    callee = callee.__func__ if isinstance(callee, MethodType) else callee
    # A layer's `forward` is observed when the layer calls it.
    if isinstance(callee, Layer) or getattr(callee, "__qualname__", None) in _WATCHED:
        return True
    if name == "__getattribute__" or callee is argparse.Namespace:
        return True
    if sets_grad_mode(callee):
        return True
    is_environments = str(getattr(callee, "__qualname__", "")).startswith("_Environ.")
    if is_environments or isinstance(owner, type(os.environ)):
        return True
    # The methods of a class or a callable object of the user's are observed as they run.
    kind = callee if isinstance(callee, type) else type(callee)
    if any(is_users(getattr(kind, each, None)) for each in ("__call__", "__init__", "__new__")):
        return True
    module = module_of(callee)
    package = module.lstrip("_").partition(".")[0]
    if isinstance(callee, type) and package not in _PURE_MODULES:
        return _is_inert_class(callee)
    is_impure = "random" in module or (package != "oarlock" and name.startswith("save"))
    is_impure |= name in _IMPURE_NAMES and (package, name) != ("oarlock", "input")
    return package in _PURE_MODULES and not is_impure


def module_of(callee: Any) -> str:
    callee = callee.__func__ if isinstance(callee, MethodType) else callee
    if isinstance(callee, FunctionType):  # A decorator takes the name of what it wraps.
        return callee.__globals__.get("__name__") or callee.__module__ or "builtins"
    if "__wrapped__" in (table_of(callee) or ()) and type(callee).__module__.startswith("oarlock"):
        return type(callee).__module__
    owner = getattr(callee, "__self__", None)
    kind = owner if isinstance(owner, type) else type(callee if owner is None else owner)
    return getattr(callee, "__module__", None) or getattr(callee, "__objclass__", kind).__module__


def _is_inert_class(kind: type) -> bool:
    """A class that adds no constructor to a pure one, or an exception."""
    makers = (each for each in kind.__mro__ if vars(each).keys() & {"__init__", "__new__"})
    package = next(makers).__module__.lstrip("_").partition(".")[0]
    return issubclass(kind, BaseException) or package in _PURE_MODULES


def is_reflective(thing: Any) -> bool:
    """Whether it is a library's function that may read any attribute of its arguments."""
    if isinstance(thing, operator.attrgetter | operator.methodcaller):
        return True
    if not _is_librarys_callable(thing):
        return False
    name = getattr(thing, "__name__", "")
    return name in REFLECTIVE_NAMES or module_of(thing) in _REFLECTIVE_MODULES


def check_unrewritten(thing: Any) -> None:
    """Refuses an impure function that will be called where no call is seen, or can be put off."""
    if _is_librarys_callable(thing) and (
        thing is print or thing is warnings.warn or not is_pure(thing)
    ):
        refuse(thing)


def refuse(callee: Any) -> NoReturn:
    name = getattr(callee, "__qualname__", type(callee).__name__)
    what = "using random numbers through" if "random" in module_of(callee) else "calling"
    raise NotCapturable(f"{what} {name} would happen only while recording: move it outside")


def _is_librarys_callable(thing: Any) -> bool:
    if not callable(thing) or isinstance(thing, Layer | Opaque | functools.partial | staticmethod):
        return False
    function = thing.__func__ if isinstance(thing, MethodType) else thing
    kind = thing if isinstance(thing, type) else type(thing)
    return not (is_users(function) or is_users(getattr(kind, "__call__", None)))  # noqa: B004
