"""The statement on a line of source, in a form that layout and comments do not change."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from contextlib import suppress
from types import CodeType, FrameType


def running_statement(frame: FrameType) -> str | None:
    """None if there is no source, as for code that was typed at a prompt."""
    return _statements_around(frame.f_code.co_filename, frame.f_code).get(frame.f_lineno)


# The code is in the key so that a module which was edited and loaded again is read again.
@functools.lru_cache(maxsize=1024)
def _statements_around(filename: str, code: CodeType) -> dict[int, str]:
    return statements_in(filename)


def statements_in(filename: str) -> dict[int, str]:
    """The innermost statement on each line. A compound statement stands as its first line."""
    linecache.checkcache(filename)
    return _by_line("".join(linecache.getlines(filename)))


def normalized(statement: str) -> str:
    """A statement that somebody typed, as `statements_in` would give it."""
    text = statement.strip()
    return _by_line(f"{text} pass" if text.endswith(":") else text, innermost=False).get(1, text)


@functools.lru_cache(maxsize=64)
def _by_line(source: str, innermost: bool = True) -> dict[int, str]:
    found: dict[int, str] = {}
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        # `walk` gives parents first, so a child takes over its own lines.
        for node in ast.walk(tree) if innermost else tree.body:
            if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef | ast.ClassDef):
                lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                found |= dict.fromkeys(lines, ast.unparse(node).partition("\n")[0])
    return found
