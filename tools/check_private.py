"""Fails if the private attributes of `core` or `ir` are used from another package.

Ruff's check of private names cannot tell a package's own uses from a stranger's.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "oarlock"
GUARDED = ("core", "ir")
# Paddle's own, which users' code reads too.
PADDLES = {"_clear", "_parameters", "_buffers"}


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
    names = {path: {x for x in defined(tree) if x[0] == "_" != x[-1]} for path, tree in trees.items()}
    owned = {
        package: set().union(*(x for path, x in names.items() if SOURCE / package in path.parents))
        for package in GUARDED
    }
    for path, tree in trees.items():
        others = [x for package, x in owned.items() if SOURCE / package not in path.parents]
        foreign = set().union(*others) - names[path] - PADDLES
        if path.parent.name == "core":  # It is below `ir`, whose values override its methods.
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and node.attr in foreign and not is_own(node):
                yield path, node


if __name__ == "__main__":
    lines = [f"{path}:{x.lineno}: {x.attr} is another package's" for path, x in trespasses()]
    sys.exit("\n".join(lines) or None)
