"""Completes each public module as it is imported.

It gets the names and submodules that `paths` lists or real Paddle has, and errors that say what
Oarlock lacks. So no module has to know about those tables. Whatever of Paddle's we lack has a
stand-in, but only for code that would fail without one: a probe learns that it is missing.
"""

from __future__ import annotations

import contextlib
import difflib
import functools
import importlib
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import FrameType, ModuleType
from typing import Any

from oarlock.compat import catalogue, probes
from oarlock.compat.out_of_scope import FEATURES, OPTED_INTO, stand_in
from oarlock.compat.paths import RENAMED, SOURCES

# Prefixes of module names. Two end in a dot, as Paddle has a `compat` and a `core` of its own.
_INTERNAL = tuple(
    f"oarlock.{each}"
    for each in ("checkpoint", "cli", "compat.", "compiler", "core.", "ir", "kernels", "ops")
)
_ROOT = os.path.dirname(os.path.dirname(__file__))


def _prefixes(path: str) -> list[str]:
    return [path[:index] for index, letter in enumerate(path) if letter == "."]


# Every module that a table names, or names something in.
_MODULES = set(SOURCES).union(*map(_prefixes, (*SOURCES, *RENAMED, *OPTED_INTO)))


def install() -> None:
    """Completes the modules that are already imported, and those to come."""
    sys.meta_path.insert(0, _Finder)
    for name, module in list(sys.modules.items()):
        if name == "oarlock" or _is_public(name):
            _complete(module)


def resolve(path: str) -> Any:
    """What `paddle.<path>` is, whether it is reached by attributes or by an import.

    Of the stand-ins it gives only those that `out_of_scope` lists.
    """
    try:
        return _reached(path)
    except AttributeError:
        if path in FEATURES:
            return stand_in(path)
        if any(each.startswith(f"{path}.") for each in FEATURES):
            return _ListedModule(_qualified(path))
        raise


def _reached(path: str) -> Any:
    found: Any = sys.modules["oarlock"]
    names = path.split(".") if path else []
    for name, following in itertools.zip_longest(names, names[1:]):
        module = f"{found.__name__}.{name}" if isinstance(found, ModuleType) else ""
        try:
            found = getattr(found, name)
        except AttributeError:
            is_lacking = not following and _is_hidden(path)
            if is_lacking or not (
                module and hasattr(found, "__path__") and importlib.util.find_spec(module)
            ):
                raise
            found = importlib.import_module(module)
        # A function may hide the module that it is named after, as in `amp.auto_cast.amp_state`.
        if following and not isinstance(found, ModuleType) and not hasattr(found, following):
            found = sys.modules.get(module, found)
    return found


def _qualified(path: str) -> str:
    return f"oarlock.{path}" if path else "oarlock"


def _is_public(name: str) -> bool:
    package, _, path = name.partition(".")
    is_below = package == "oarlock" and bool(path)
    return is_below and (not name.startswith(_INTERNAL) or path in catalogue.modules())


def _lacks(name: str) -> str:
    """A slip of the keyboard must not look like a gap of ours."""
    is_paddles = catalogue.home(name.partition(".")[2]) is not None
    remark = "" if is_paddles else ", and so does Paddle 3.3.1"
    return f"Oarlock lacks paddle{name.removeprefix('oarlock')}{remark}"


def _suggestion(name: str) -> str:
    """Python offers one for an attribute, and none for an import."""
    path = name.partition(".")[2]
    module, _, last = path.rpartition(".")
    known = [*catalogue.names(module), *catalogue.children(module)]
    close = [] if last in known else difflib.get_close_matches(last, known, 1, 0.8)
    return f". Did you mean {close[0]!r}?" if close else ""


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _is_public(name):
            return None
        spec = PathFinder.find_spec(name, path or [])
        if spec is None:
            asker, wanted = sys._getframe(1), name.partition(".")[2]
            is_paddles = wanted in catalogue.modules()
            if is_paddles and (probes.insists(asker) or _offers_anything(wanted)):
                return ModuleSpec(name, _ListedLoader(), is_package=True)
            refuse_import(name, asker)
        elif type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


def refuse_import(name: str, asker: FrameType) -> None:
    """Raises, if a finder was asked for an import. `importlib.util.find_spec` expects None."""
    if not probes.only_looks(asker):
        # `from a import b` would replace an error that named `a.b` with one of its own.
        message = _lacks(name) + _suggestion(name)
        raise ModuleNotFoundError(message, name="paddle" + name.removeprefix("oarlock"))


class _ListedLoader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _ListedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """It was completed as it was made."""


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _complete(module)


def _complete(module: ModuleType) -> None:
    names = vars(module)
    names["__getattr__"] = functools.partial(_attribute, module, names.get("__getattr__"))
    # These go straight into `sys.modules`. An import would bind each in its parent, over any
    # function of the same name.
    parent = module.__name__.partition(".")[2]
    hidden = (x for name, x in catalogue.children(parent).items() if name in names or _is_hidden(x))
    for name in map(_qualified, {*hidden, *_MODULES}):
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
        path = self.__name__.partition(".")[2]
        for source in map(resolve, SOURCES.get(path, ())):
            for name in getattr(source, "__all__", ()):
                if f"{self.__name__}.{name}" not in sys.modules:
                    vars(self).setdefault(name, getattr(source, name))
        for name in () if path in SOURCES else catalogue.defined_in(path):
            hasattr(self, name)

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
            # A module of raw ops says itself what to do, except to code that only imports one.
            only_imports = module.__name__.endswith("_C_ops") and probes.is_importing(
                sys._getframe(1)
            )
            if error.name not in (None, name) and not only_imports:
                raise
    qualified = f"{module.__name__}.{name}"
    path = qualified.partition(".")[2]
    if not name.startswith("__") and not _is_own_file(module, name):
        if (found := _working(path)) is not None:
            setattr(module, name, found)
            return found
        # A stand-in is not kept in the module, where a later probe would find it.
        known = next(filter(None, map(catalogue.home, _spellings(path))), None)
        if known is not None and probes.insists(sys._getframe(1)):
            is_module = known in catalogue.modules()
            return _module(known) if is_module else stand_in(path)
        if _is_hidden(path) and probes.is_importing(sys._getframe(1)):
            raise ImportError(_lacks(qualified))  # Python would go on to give the module.
    message = f"module {module.__name__!r} has no attribute {name!r}: {_lacks(qualified)}"
    raise AttributeError(message, name=name, obj=module)


def _is_own_file(module: ModuleType, name: str) -> bool:
    """`core` is one of Paddle's names too. Python imports our own files from it once this fails."""
    is_core = module.__name__ == "oarlock.core"
    return is_core and os.path.exists(os.path.join(module.__path__[0], f"{name}.py"))


def _is_hidden(path: str) -> bool:
    """Whether Paddle has a module here, and over it a function or a class of the same name."""
    module, _, name = path.rpartition(".")
    return path in catalogue.modules() and name in catalogue.names(module)


def _module(path: str) -> ModuleType:
    found = importlib.import_module(_qualified(path))
    if isinstance(found, _ListedModule):
        found.fill()
    return found


def _spellings(path: str) -> list[str]:
    """Our `framework` is Paddle's `base.framework` too."""
    module, _, name = path.rpartition(".")
    alike = (x for x, of in SOURCES.items() if of[:1] == (module,) and x.endswith(f".{module}"))
    return [path, *(f"{each}.{name}" for each in alike)]


def _listed(path: str) -> Any:
    """What the tables give for `paddle.<path>`, or None."""
    if path in RENAMED:
        return resolve(RENAMED[path])
    if path in _MODULES:
        return _module(path)
    module, _, name = path.rpartition(".")
    for source in map(resolve, SOURCES.get(module, ())):
        if (found := _own(source, name)) is not None:
            return found
    return stand_in(path) if path in OPTED_INTO else None


def _working(path: str) -> Any:
    """What the tables give, or else what we have at another of Paddle's paths to that object."""
    if (found := _listed(path)) is not None:
        return found
    for home in filter(None, map(catalogue.home, _spellings(path))):
        if home in catalogue.modules():
            return _module(home) if _offers_anything(home) else None
        for other in catalogue.paths_to(home):
            module, _, name = other.rpartition(".")
            # A raw op has arguments of its own, so it stands for no other function.
            if module != "_C_ops" and (module in _MODULES or _has_source(module)):
                found = _own(importlib.import_module(_qualified(module)), name)
                if found is not None and not isinstance(found, ModuleType):
                    return found
    return None


def _own(module: ModuleType, name: str) -> Any:
    """What a module's source or the tables have under a name, or None. It tries no other path."""
    if name in vars(module):
        return vars(module)[name]
    if (own := getattr(vars(module).get("__getattr__"), "args", (None,))[-1]) is not None:
        with contextlib.suppress(AttributeError):
            return own(name)
    return _listed(f"{module.__name__}.{name}".partition(".")[2])


def _has_source(path: str) -> bool:
    file = os.path.join(_ROOT, *path.split("."))
    is_there = os.path.exists(f"{file}.py") or os.path.exists(os.path.join(file, "__init__.py"))
    return not path or (is_there and _is_public(_qualified(path)))


@functools.cache
def _offers_anything(module: str) -> bool:
    """Whether we have a module of Paddle's, or anything that is defined in it or below it."""
    below, own = catalogue.children(module), catalogue.defined_in(module)
    # One that defines nothing is there for what it passes on.
    names = own if own or below else list(catalogue.names(module))
    return (
        module in _MODULES
        or _has_source(module)
        or any(_working(f"{module}.{name}") is not None for name in names)
        or any(map(_offers_anything, below.values()))
    )
