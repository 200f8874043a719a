"""Finds the syntax tree that a code object was compiled from."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import importlib.util
import linecache
import os
import sysconfig
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from oarlock import core

OARLOCK = os.path.dirname(core.__path__[0]) + os.sep
# Found and not imported, since a GPU needs no llvmlite.
_BUILT_ON = map(importlib.util.find_spec, ("llvmlite", "numpy", "torch"))
_LIBRARIES = (OARLOCK, *(os.path.dirname(x.origin) + os.sep for x in _BUILT_ON if x and x.origin))
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_FUTURE = __future__.annotations.compiler_flag


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.Lambda
    # The innermost class around it, after which its private names are mangled.
    class_name: str | None


def is_installed(filename: str) -> bool:
    """Whether a file is in an installed package, even one below the standard library's folder."""
    return "site-packages" in filename or "dist-packages" in filename


def is_library(filename: str) -> bool:
    """Whether a file is part of Oarlock, of what it builds on, or of the standard library."""
    return filename.startswith(_LIBRARIES) or (
        filename.startswith(_STANDARD) and not is_installed(filename)
    )


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """`code`, and all the code that is nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def compiled(statements: list[ast.stmt], filename: str, flags: int) -> CodeType:
    """A module of `statements`, with the `__future__` that a code object's `flags` show."""
    flags &= _FUTURE
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it loaded the file.
        return compile(ast.Module(statements, []), filename, "exec", flags, dont_inherit=True)


def definition_of(function: FunctionType) -> Definition | None:
    """A fresh tree, or None unless compiling the source gives exactly the function's code."""
    code = function.__code__
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        try:
            if found := _find(code, text):
                return found
        except (SyntaxError, ValueError):
            pass
        linecache.checkcache(code.co_filename)
    return None


def _find(code: CodeType, text: str) -> Definition | None:
    statements, codes = _module(text, code.co_filename, code.co_flags & _FUTURE)
    candidates = [
        (statement, definition)
        for statement in statements
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)
        for definition in _definitions(statement, None)
        if _could_give(definition.node, code)
    ]
    # A lambda's body spans those of the lambdas inside it, which come later.
    if not candidates or (len(candidates) > 1 and not _spans(code)):
        return None
    statement, (node, class_name) = candidates[-1]
    # A notebook compiles each statement alone, which can give other instructions.
    if code in codes or code in codes_in(compiled([statement], code.co_filename, code.co_flags)):
        return Definition(copy.deepcopy(node), class_name)
    return None


@functools.lru_cache(maxsize=16)
def _module(text: str, filename: str, flags: int) -> tuple[list[ast.stmt], list[CodeType]]:
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(text, filename).body
    return statements, list(codes_in(compiled(statements, filename, flags)))


def _definitions(node: ast.AST, class_name: str | None) -> Iterator[Definition]:
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        yield Definition(node, class_name)
    for child in ast.iter_child_nodes(node):
        if isinstance(node, ast.ClassDef) and child in node.body:
            yield from _definitions(child, node.name)
        else:
            yield from _definitions(child, class_name)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _could_give(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if _first_line(node) != code.co_firstlineno:
        return False
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return code.co_name == "<lambda>" and all(start <= a and b <= end for a, b in _spans(code))


def _spans(code: CodeType) -> list[tuple[Any, Any]]:
    """Where each instruction that stands for some text starts and ends, as (line, column)."""
    return [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
