"""The dotted Paddle names in a file, and which part of one is missing."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

from oarlock.compat import catalogue
from oarlock.compat.completion import resolve
from oarlock.compat.out_of_scope import OutOfScope

_PACKAGES = ("paddle", "oarlock")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
# The Paddle name that each variable stands for, or None.
Scope = dict[str, str | None]


class Use(NamedTuple):
    line: int
    name: str
    # Whether the code catches the error, or first asks if the name is there.
    is_guarded: bool
    # Whether it is an import of something that the file never mentions again.
    is_idle: bool = False


class Gap(NamedTuple):
    name: str
    is_out_of_scope: bool = False
    is_absent_from_paddle: bool = False


@functools.cache
def gap_in(name: str) -> Gap | None:
    """The shortest start of a dotted name that is missing."""
    parts = name.split(".")[1:]
    for count in range(1, len(parts) + 1):
        path = ".".join(parts[:count])
        try:
            found = resolve(path)
        except AttributeError:
            # The catalogue lists what is in modules, but not what is in classes.
            owner = path.rpartition(".")[0]
            is_listed = not catalogue.modules().keys().isdisjoint((owner, catalogue.home(owner)))
            return Gap(f"paddle.{path}", False, is_listed and catalogue.home(path) is None)
        if isinstance(found, OutOfScope):
            return Gap(f"paddle.{path}", True)
        if not isinstance(found, ModuleType | type) and f"oarlock.{path}" not in sys.modules:
            break
    return None


def uses_in(tree: ast.Module) -> list[Use]:
    finder = _Finder()
    finder.visit(tree, {}, False)

    def is_idle(name: str, variable: str) -> bool:
        is_read = any(f"{each}.".startswith(f"{name}.") for each in finder.read)
        return not is_read and variable != "*" and variable not in _exported(tree)

    imports = [x._replace(is_idle=is_idle(x.name, variable)) for x, variable in finder.imports]
    return [*imports, *finder.attributes]


class _Finder:
    def __init__(self) -> None:
        self.imports: list[tuple[Use, str]] = []  # With the variable that each binds.
        self.attributes: list[Use] = []
        self.read: set[str] = set()
        self._asked: set[str] = set()

    def visit(self, node: ast.AST, scope: Scope, is_guarded: bool) -> None:
        if isinstance(node, (ast.Module, *_FUNCTIONS)):
            scope, is_guarded = scope | bindings(node, scope), False
        children: Sequence[ast.AST] = []
        match node:
            case ast.Import() | ast.ImportFrom():
                self.imports += [
                    (Use(alias.lineno, name, is_guarded), alias.asname or alias.name)
                    for alias, name in _imported(node)
                    if _is_paddles(name)
                ]
            case ast.Name(variable, ast.Load()) if name := scope.get(variable):
                self.read.add(name)
            case ast.Attribute(ctx=context) if name := dotted(node, scope):
                self.read.add(name)
                # Assigning to an attribute needs only its owner.
                needed = name if isinstance(context, ast.Load) else name.rpartition(".")[0]
                is_asked = any(f"{needed}.".startswith(f"{each}.") for each in self._asked)
                self.attributes.append(Use(node.lineno, needed, is_guarded or is_asked))
            case ast.If(test) if is_for_types(test):
                children = node.orelse
            case ast.Try(body, handlers) if any(map(_forgives, handlers)):
                for each in body:
                    # A long body's handler is there for something else.
                    is_import = isinstance(each, ast.Import | ast.ImportFrom)
                    self.visit(each, scope, is_guarded or is_import or len(body) == 1)
                # What is tried next is needed only if that failed.
                is_unreached = all(map(_imports_what_we_have, body))
                for handler in handlers:
                    self.visit(handler, scope, is_guarded or is_unreached)
                children = [*node.orelse, *node.finalbody]
            case ast.Call(ast.Name("hasattr"), [owner, ast.Constant(str(attribute))]):
                self._asked.add(f"{dotted(owner, scope)}.{attribute}")
                children = [owner]
            case _:
                children = list(ast.iter_child_nodes(node))
        for child in children:
            self.visit(child, scope, is_guarded)


def is_for_types(test: ast.expr) -> bool:
    return getattr(test, "id", getattr(test, "attr", None)) == "TYPE_CHECKING"


def _forgives(handler: ast.ExceptHandler) -> bool:
    caught = ast.unparse(handler.type) if handler.type else "Exception"
    kinds = ("ImportError", "ModuleNotFoundError", "AttributeError", "Exception")
    raises = any(isinstance(each, ast.Raise) for each in handler.body)
    return not raises and any(each in caught for each in kinds)


def _imports_what_we_have(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom) and all(
        _is_paddles(name) and not gap_in(name) for _, name in _imported(node)
    )


def _exported(tree: ast.Module) -> Iterator[object]:
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name("__all__")], names) | ast.AugAssign(
                ast.Name("__all__"), _, names
            ):
                yield from (x.value for x in ast.walk(names) if isinstance(x, ast.Constant))


def bindings(function: ast.AST, outer: Scope) -> Scope:
    """The variables of one function or module."""
    scope: Scope = {}

    def bind(variable: str, name: str) -> None:
        """Of a new path and an old one in the two arms of a `try`, the one that exists wins."""
        earlier = scope.get(variable)
        if earlier is None or gap_in(earlier) or not gap_in(name):
            scope[variable] = name

    for node in own_nodes(function):
        match node:
            case ast.Import() | ast.ImportFrom():
                for alias, name in _imported(node):
                    if isinstance(node, ast.Import) and alias.asname is None:
                        name = name.partition(".")[0]
                    variable = alias.asname or alias.name.partition(".")[0]
                    if _is_paddles(name):
                        bind(variable, name)
                    else:
                        scope.setdefault(variable, None)
            case ast.Assign([ast.Name(variable)], value) if known := dotted(value, outer | scope):
                bind(variable, known)
            case ast.Name(variable, ast.Store()) | ast.arg(variable):
                scope.setdefault(variable, None)
    return scope


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All that is under `node`, except the insides of functions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _FUNCTIONS):
            yield from own_nodes(child)


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[ast.alias, str]]:
    module = f"{'.' * node.level}{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return ((alias, (module + alias.name).removesuffix(".*")) for alias in node.names)


def _is_paddles(name: str) -> bool:
    return name.partition(".")[0] in _PACKAGES


def dotted(node: ast.AST, scope: Scope) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value, scope)
        return owner and f"{owner}.{node.attr}"
    return scope.get(node.id) if isinstance(node, ast.Name) else None
