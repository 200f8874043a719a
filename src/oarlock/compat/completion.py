"""Completes each public module as it is imported.

It gets the names and submodules that `paths` and `out_of_scope` list, and errors that say what
Oarlock lacks. So no module has to know about those tables.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from oarlock.compat.out_of_scope import FEATURES, OutOfScope
from oarlock.compat.paths import RENAMED, SOURCES

# Prefixes of module names. Two end in a dot, as Paddle has a `compat` and a `core` of its own.
_INTERNAL = tuple(
    f"oarlock.{each}"
    for each in ("checkpoint", "cli", "compat.", "compiler", "core.", "ir", "kernels", "ops")
)


def _prefixes(path: str) -> list[str]:
    return [path[:index] for index, letter in enumerate(path) if letter == "."]


# Every module that a table names, or names something in.
_MODULES = set(SOURCES).union(*map(_prefixes, (*SOURCES, *RENAMED, *FEATURES)))


def install() -> None:
    """Completes the modules that are already imported, and those to come."""
    sys.meta_path.insert(0, _Finder)
    for name, module in list(sys.modules.items()):
        if name == "oarlock" or _is_public(name):
            _complete(module)


def resolve(path: str) -> Any:
    """What `paddle.<path>` is, whether it is reached by attributes or by an import."""
    found: Any = sys.modules["oarlock"]
    names = path.split(".") if path else []
    for name, following in itertools.zip_longest(names, names[1:]):
        module = f"{found.__name__}.{name}" if isinstance(found, ModuleType) else ""
        try:
            found = getattr(found, name)
        except AttributeError:
            if not (module and hasattr(found, "__path__") and importlib.util.find_spec(module)):
                raise
            found = importlib.import_module(module)
        # A function may hide the module that it is named after, as in `amp.auto_cast.amp_state`.
        if following and not isinstance(found, ModuleType) and not hasattr(found, following):
            found = sys.modules.get(module, found)
    return found


def _qualified(path: str) -> str:
    return f"oarlock.{path}" if path else "oarlock"


def _is_public(name: str) -> bool:
    return name.startswith("oarlock.") and not name.startswith(_INTERNAL)


def _lacks(name: str) -> str:
    return f"Oarlock lacks paddle{name.removeprefix('oarlock')}"


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _is_public(name):
            return None
        spec = PathFinder.find_spec(name, path or [])
        if spec is None:
            refuse_import(name)
        elif type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def refuse_import(name: str) -> None:
    """Raises, if a finder was asked for an import. `importlib.util.find_spec` expects None."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    callers = itertools.dropwhile(lambda module: module.startswith("oarlock."), modules)
    # The finder's caller is always importlib's `_find_spec`.
    if list(itertools.islice(callers, 2))[1:] != ["importlib.util"]:
        # `from a import b` would replace an error that named `a.b` with one of its own.
        raise ModuleNotFoundError(_lacks(name), name="paddle" + name.removeprefix("oarlock"))


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _complete(module)


def _complete(module: ModuleType) -> None:
    names = vars(module)
    names["__getattr__"] = functools.partial(_attribute, module, names.get("__getattr__"))
    # Listed modules go straight into `sys.modules`. An import would bind each in its parent, over
    # any function of the same name.
    for path in _MODULES:
        name = _qualified(path)
        is_new_child = name.rpartition(".")[0] == module.__name__ and name not in sys.modules
        if is_new_child and PathFinder.find_spec(name, names.get("__path__", [])) is None:
            sys.modules[name] = _ListedModule(name)


class _ListedModule(ModuleType):
    """A module that exists only in the tables."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__spec__ = ModuleSpec(name, None, is_package=True)
        _complete(self)

    def fill(self) -> None:
        """Copies in what the sources export, for `import *` and for code that reads `__dict__`."""
        for source in map(resolve, SOURCES.get(self.__name__.partition(".")[2], ())):
            for name in getattr(source, "__all__", ()):
                if f"{self.__name__}.{name}" not in sys.modules:
                    vars(self).setdefault(name, getattr(source, name))

    @property
    def __all__(self) -> list[str]:
        self.fill()
        return [name for name in vars(self) if not name.startswith("_")]


def _attribute(module: ModuleType, own: Callable[[str], Any] | None, name: str) -> Any:
    """A completed module's `__getattr__`. `own` is the one that it had."""
    if name == "__path__":
        return []  # Python imports from a module only if it looks like a package.
    if own is not None:
        try:
            return own(name)
        except AttributeError as error:
            if error.name not in (None, name):
                raise
    qualified = f"{module.__name__}.{name}"
    found = None if name.startswith("__") else _listed(qualified.partition(".")[2])
    if found is None:
        message = f"module {module.__name__!r} has no attribute {name!r}: {_lacks(qualified)}"
        raise AttributeError(message, name=name, obj=module)
    setattr(module, name, found)
    return found


def _listed(path: str) -> Any:
    """What the tables give for `paddle.<path>`, or None."""
    if path in RENAMED:
        return resolve(RENAMED[path])
    module, _, name = path.rpartition(".")
    if path in _MODULES:
        child = importlib.import_module(_qualified(path))
        if isinstance(child, _ListedModule):
            child.fill()
        return child
    for source in SOURCES.get(module, ()):
        if (found := getattr(resolve(source), name, None)) is not None:
            return found
    return OutOfScope(path) if path in FEATURES else None
