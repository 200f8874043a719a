"""Real Paddle's modules and the names in each, which `tools/write_catalogue.py` lists.

A line of the file is a module's path and its names. `name!` is plain data. `name=path` is an object
whose home is at that other path, to which the name is added if it ends in a dot.
"""

from __future__ import annotations

import functools
from pathlib import Path


@functools.cache
def modules() -> dict[str, str]:
    """The rest of each module's line, by its path. The top package's is the empty one."""
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return {path.strip("."): rest for path, _, rest in (line.partition(" ") for line in lines)}


@functools.cache
def _families() -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for path in filter(None, modules()):
        parent, _, name = path.rpartition(".")
        found.setdefault(parent, {})[name] = path
    return found


def children(module: str) -> dict[str, str]:
    """The path of each submodule, by its name."""
    return _families().get(module, {})


def _joined(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name


@functools.cache
def names(module: str) -> dict[str, str]:
    """The home of each object in a module, by its name. Submodules are not among them."""
    words = (word.rstrip("!").partition("=") for word in modules().get(module, "").split())
    return {
        name: home + name if home.endswith(".") else home or _joined(module, name)
        for name, _, home in words
    }


def defined_in(module: str) -> list[str]:
    """The names whose home is this module."""
    return [name for name, path in names(module).items() if path == _joined(module, name)]


def home(path: str) -> str | None:
    """Where the object or the module at `path` is defined, or None if Paddle has none."""
    module, _, name = path.rpartition(".")
    if module not in modules():
        module = home(module) or module  # Such as `framework.core`, which is `base.core`.
    return names(module).get(name) or children(module).get(name)


def is_data(path: str) -> bool:
    """Whether it is a number, a string, a container or None."""
    module, _, name = path.rpartition(".")
    return f"{name}!" in modules().get(module, "").split()


@functools.cache
def _paths_by_home() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for module in sorted(modules(), key=lambda path: path.count(".") + bool(path)):
        for name, path in names(module).items():
            found.setdefault(path, []).append(_joined(module, name))
    return found


def paths_to(path: str) -> list[str]:
    """Every path to the object whose home is `path`, the shortest first."""
    return _paths_by_home().get(path, [])
