"""Finds the files, sorts what each lacks by how much it matters, and prints that."""

from __future__ import annotations

import ast
import enum
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from oarlock.cli.check.attributes import Provided
from oarlock.cli.check.inferring import missing_attributes
from oarlock.cli.check.names import gap_in, uses_in
from oarlock.compat.out_of_scope import OPTED_INTO
from oarlock.core.console import writable

_OUT_OF_SCOPE = " (out of scope: it imports, and raises when used)"


class _Kind(enum.Enum):
    """Its value is the heading."""

    USED = "Used, and lacking:"
    NOT_PADDLES = "Lacking in Paddle too:"
    IDLE_IMPORT = "Imported but never used, which is harmless:"
    GUARDED = "Lacking, but the code allows for that:"


_Finding = tuple[_Kind, int, str]


def report(paths: Sequence[Path]) -> int:
    """Prints a line for each use. The status is 1 if any would fail, or a file cannot be read."""
    files = [file for path in paths for file in _python_files(path)]
    provided, read = Provided(), 0
    found: list[tuple[Path, _Finding]] = []
    doubts = []
    for file in files:
        try:
            tree = _parsed(file)
            provided.add(tree)
            found += [(file, each) for each in _name_findings(tree)]
            doubts += [(file, each) for each in missing_attributes(tree)]
            read += 1
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            print(f"{file}: not checked: {error}", file=sys.stderr)
    # Any file may be the one that sets an attribute.
    found += [
        (file, (_Kind.USED, each.line, f"{each.owner}.{each.name}"))
        for file, each in doubts
        if not provided.has(each.name, each.is_of_subclass)
    ]
    for kind in _Kind:
        if rows := sorted({(file, *rest) for file, (its, *rest) in found if its is kind}):
            print(kind.value)
            print(writable("\n".join(f"{file}:{line}: {gap}" for file, line, gap in rows)))
    failing = {gap for _, (kind, _, gap) in found if kind in (_Kind.USED, _Kind.NOT_PADDLES)}
    print(f"files checked: {read} of {len(files)}; names lacking: {len(failing)}")
    return int(bool(failing or read < len(files)))


def _name_findings(tree: ast.Module) -> Iterator[_Finding]:
    for use in uses_in(tree):
        if (gap := gap_in(use.name)) is None:
            continue
        # A guard does not hide the stand-ins that even a probe finds.
        if use.is_guarded and gap.name.removeprefix("paddle.") not in OPTED_INTO:
            yield _Kind.GUARDED, use.line, gap.name
        elif gap.is_absent_from_paddle:
            yield _Kind.NOT_PADDLES, use.line, gap.name
        elif use.is_idle:
            yield _Kind.IDLE_IMPORT, use.line, gap.name
        else:
            yield _Kind.USED, use.line, gap.name + _OUT_OF_SCOPE * gap.is_out_of_scope


def _parsed(file: Path) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(importlib.util.decode_source(file.read_bytes()), file)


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
