"""Tells code that needs a name from code that asks whether there is one, and has another way."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import FrameType

_MACHINERY = ("importlib", "importlib._bootstrap", "importlib.util", "oarlock.compat.alias")
# `hasattr`, `getattr` and `find_spec` are calls instead.
_DIRECT = ("IMPORT_NAME", "IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD")
_CATCHING = {"AttributeError", "BaseException", "Exception", "ImportError", "ModuleNotFoundError"}


def _asker(frame: FrameType) -> tuple[FrameType, str]:
    """The frame that set the import machinery going, and the module through which it did."""
    entry = ""
    while frame.f_back is not None and frame.f_globals.get("__name__") in _MACHINERY:
        entry, frame = frame.f_globals["__name__"], frame.f_back
    return frame, entry


def only_looks(frame: FrameType) -> bool:
    """Whether a finder that `frame` called was asked by `importlib.util.find_spec`."""
    return frame.f_back is not None and frame.f_back.f_globals.get("__name__") == "importlib.util"


def is_importing(frame: FrameType) -> bool:
    """Whether an import statement asks for a name, in `frame` or through it."""
    return _instruction(_asker(frame)[0]).startswith("IMPORT")


def _instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def insists(frame: FrameType) -> bool:
    """Whether the function that asks for a name, in `frame` or through it, would fail without."""
    frame, entry = _asker(frame)
    code = frame.f_code
    if entry != "importlib" and _instruction(frame) not in _DIRECT:
        return False
    if not code.co_exceptiontable:
        return True
    linecache.lazycache(code.co_filename, frame.f_globals)
    start = 0 if code.co_name == "<module>" else code.co_firstlineno
    return _is_unguarded(code.co_filename, start, frame.f_lineno)


# A stand-in may be asked for at every step, as in `x.dtype == paddle.uint32`.
@functools.lru_cache(maxsize=1024)
def _is_unguarded(file: str, function_start: int, line: int) -> bool:
    guards = _guards("".join(linecache.getlines(file)))
    # A guard that starts before the function does is around its definition, not around its call.
    return guards is not None and not any(
        function_start < start and line in lines for start, lines in guards
    )


@functools.lru_cache(maxsize=8)
def _guards(source: str) -> list[tuple[int, range]] | None:
    """Where each block starts that goes on without a missing name, and the lines that it guards."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return None
    blocks = [each for each in nodes if isinstance(each, ast.Try | ast.With) and _recovers(each)]
    spans = [(x.lineno, range(x.body[0].lineno, (x.body[-1].end_lineno or 0) + 1)) for x in blocks]
    return spans if source else None


def _recovers(block: ast.Try | ast.With) -> bool:
    if isinstance(block, ast.With):  # Such as `contextlib.suppress(ImportError)`.
        return any(not _CATCHING.isdisjoint(_names(each)) for each in block.items)
    return any(
        (each.type is None or not _CATCHING.isdisjoint(_names(each.type)))
        and not isinstance(each.body[-1], ast.Raise)
        for each in block.handlers
    )


def _names(node: ast.AST) -> Iterator[str]:
    return (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
