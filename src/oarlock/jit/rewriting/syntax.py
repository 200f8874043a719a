"""Builds the nodes that rewriting adds."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)

# Every added name starts with this. No source text can spell it, so none clashes with the user's.
ADDED = "."
FRAME = ADDED + "frame"
# Constants that are swapped for the `runtime` module and for `callee` after compiling, so that the
# function needs no more globals or cells than it had.
RUNTIME = "<the runtime of oarlock.jit.rewriting>"
CALLEE = "<the callee of oarlock.jit.rewriting>"


def at(place: ast.stmt | ast.expr, node: _Node) -> _Node:
    """Puts `node` on the first line of `place`. Added nodes below it follow."""
    line, column = place.lineno, place.col_offset
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def constant(value: Any) -> ast.Constant:
    return ast.Constant(value)


def runtime(name: str) -> ast.Attribute:
    """`runtime.<name>`."""
    return ast.Attribute(constant(RUNTIME), name, ast.Load())


def call(place: ast.stmt | ast.expr, function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return at(place, ast.Call(function, list(arguments), []))


def _signature(parameters: Sequence[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(each) for each in parameters], None, [], [], None, [])


def deferred(body: ast.expr, *parameters: str) -> ast.Lambda:
    """`lambda <parameters>: <body>`."""
    return ast.Lambda(_signature(parameters), body)


def function(name: str, parameters: Sequence[str], body: list[ast.stmt]) -> ast.FunctionDef:
    """`def <name>(<parameters>): <body>`, which is `pass` if it is empty."""
    node: Any = ast.parse("def f(): pass").body[0]  # Its fields vary with Python's version.
    node.name, node.args, node.body = name, _signature(parameters), body or node.body
    return node


def text_of(rewritten: ast.AST) -> str:
    """Its source, for people. Added names are spelled with an underscore."""

    def spelled(name: Any) -> Any:
        is_added = type(name) is str and name.startswith(ADDED)
        return "_" + name.removeprefix(ADDED) if is_added else name

    tree = copy.deepcopy(rewritten)
    for node in ast.walk(tree):
        fields = vars(node)
        fields.update({key: spelled(fields[key]) for key in fields.keys() & {"id", "name", "arg"}})
    return ast.unparse(tree).replace(repr(RUNTIME), "_runtime").replace(repr(CALLEE), "_callee")
