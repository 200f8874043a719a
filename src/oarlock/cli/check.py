"""`oarlock check`: reads Python files, runs none of them, and finds the Paddle names we lack."""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from oarlock.compat.completion import resolve
from oarlock.compat.out_of_scope import OutOfScope
from oarlock.core.console import writable

_PACKAGES = ("paddle", "oarlock")
_Scope = dict[str, str | None]


def report(paths: Sequence[Path]) -> int:
    """Prints a line for each use. The status is 1 if there is any, or a file cannot be read."""
    files = [file for path in paths for file in _python_files(path)]
    missing, unread = set(), 0
    for file in files:
        try:
            uses = _uses_in(file)
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            print(f"{file}: not checked: {error}", file=sys.stderr)
            unread += 1
            continue
        for line, gap in sorted({(line, gap) for line, name in uses if (gap := _gap(name))}):
            print(writable(f"{file}:{line}: {gap}"))
            missing.add(gap)
    print(f"files checked: {len(files) - unread} of {len(files)}; names lacking: {len(missing)}")
    return int(bool(missing or unread))


def _python_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(each for each in inner if not _is_hidden_or_venv(Path(folder, each)))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def _is_hidden_or_venv(folder: Path) -> bool:
    return folder.name.startswith(".") or (folder / "pyvenv.cfg").exists()


@functools.cache
def _gap(name: str) -> str | None:
    """What to say of a dotted name, if some part of it is missing."""
    parts = name.split(".")[1:]
    for count in range(1, len(parts) + 1):
        path = ".".join(parts[:count])
        try:
            found = resolve(path)
        except AttributeError:
            return f"paddle.{path}"
        if isinstance(found, OutOfScope):
            return f"paddle.{path} (out of scope: it imports, and raises when used)"
        if not isinstance(found, ModuleType | type) and f"oarlock.{path}" not in sys.modules:
            break
    return None


def _uses_in(file: Path) -> list[tuple[int, str]]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(importlib.util.decode_source(file.read_bytes()), file)
    return list(_uses(tree, {}))


def _uses(node: ast.AST, scope: _Scope) -> Iterator[tuple[int, str]]:
    """Each Paddle name under `node`, with its line. `scope` says what variables stand for."""
    if isinstance(node, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        scope = scope | _bindings(node, scope)
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from ((alias.lineno, name) for alias, name in _imported(node) if _is_paddles(name))
    elif isinstance(node, ast.Attribute) and (name := _dotted(node, scope)):
        # Assigning to an attribute needs only its owner.
        yield node.lineno, name if isinstance(node.ctx, ast.Load) else name.rpartition(".")[0]
    else:
        is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for child in getattr(node, "orelse", ()) if is_for_types else ast.iter_child_nodes(node):
            yield from _uses(child, scope)


def _bindings(function: ast.AST, outer: _Scope) -> _Scope:
    """The variables of one function or module: the Paddle name that each stands for, or None."""
    scope: _Scope = {}
    for node in _own_nodes(function):
        match node:
            case ast.Import() | ast.ImportFrom():
                for alias, name in _imported(node):
                    if isinstance(node, ast.Import) and alias.asname is None:
                        name = name.partition(".")[0]
                    variable = alias.asname or alias.name.partition(".")[0]
                    if _is_paddles(name):
                        scope[variable] = name
                    else:
                        scope.setdefault(variable, None)
            case ast.Assign([ast.Name(variable)], value) if known := _dotted(value, outer | scope):
                scope[variable] = known
            case ast.Name(variable, ast.Store()) | ast.arg(variable):
                scope.setdefault(variable, None)
    return scope


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield from _own_nodes(child)


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[ast.alias, str]]:
    module = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return ((alias, (module + alias.name).removesuffix(".*")) for alias in node.names)


def _is_paddles(name: str) -> bool:
    return name.partition(".")[0] in _PACKAGES


def _dotted(node: ast.AST, scope: _Scope) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value, scope)
        return owner and f"{owner}.{node.attr}"
    return scope.get(node.id) if isinstance(node, ast.Name) else None
