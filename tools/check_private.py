"""Fails if a private attribute of a tensor, a dtype or the IR is used from another package.

Ruff's check of private names cannot tell a package's own uses from a stranger's.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "oarlock"
# The modules whose classes are guarded.
GUARDED = (
    *("core/tensor.py", "core/plain_values.py", "core/gradient_state.py", "core/parameter.py"),
    *("core/dtypes.py", "core/places.py", "ir/*.py"),
)
# Users' code calls the first, and the other is too common a word to tell its owner by.
UNGUARDED = {"_clear", "_scale"}


def is_own(node: ast.Attribute) -> bool:
    return ast.unparse(node.value) in ("self", "cls", "super()")


def defined(tree: ast.AST) -> Iterator[str]:
    """The attributes that a module's classes have."""
    for kind in (each for each in ast.walk(tree) if isinstance(each, ast.ClassDef)):
        for member in kind.body:
            if isinstance(member, ast.FunctionDef):
                yield member.name
            elif isinstance(member, ast.Assign | ast.AnnAssign):
                yield from (x.id for x in ast.walk(member) if isinstance(x, ast.Name))
        yield from (x.attr for x in ast.walk(kind) if isinstance(x, ast.Attribute) and is_own(x))


def trespasses() -> Iterator[tuple[Path, ast.Attribute]]:
    trees = {path: ast.parse(path.read_text("utf-8")) for path in sorted(SOURCE.rglob("*.py"))}
    names = {
        path: {x for x in defined(tree) if x[0] == "_" != x[-1]} for path, tree in trees.items()
    }
    owners: dict[str, set[Path]] = {}
    for path in (each for pattern in GUARDED for each in SOURCE.glob(pattern)):
        for name in names[path] - UNGUARDED:
            owners.setdefault(name, set()).add(path.parent)
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if not isinstance(node, ast.Attribute) or is_own(node) or node.attr in names[path]:
                continue
            if path.parent not in owners.get(node.attr, {path.parent}):
                yield path, node


if __name__ == "__main__":
    lines = [f"{path}:{x.lineno}: {x.attr} is another package's" for path, x in trespasses()]
    sys.exit("\n".join(lines) or None)
