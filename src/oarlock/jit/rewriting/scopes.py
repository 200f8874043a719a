"""What a function's own statements bind, declare and jump out of."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from types import CodeType

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Called by these names, builtins read the variables of the frame that calls them.
FRAME_READERS = ("locals", "vars", "dir", "eval", "exec")


class Scope:
    """The names of one function."""

    def __init__(self, node: ast.FunctionDef, code: CodeType) -> None:
        own = [each for statement in node.body for each in own_nodes(statement)]
        self.globals, nonlocals = (
            {name for each in own if isinstance(each, kind) for name in each.names}
            for kind in (ast.Global, ast.Nonlocal)
        )
        self.parameters = parameters_of(node.args)
        bound = {name for each in own for name in _names_bound_by(each)}
        self.locals = (bound | set(self.parameters)) - self.globals - nonlocals
        self.free = nonlocals | set(code.co_freevars)
        # As `locals()` lists them, and so with private names mangled.
        self.listed = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        # The variables that may still be read after a `return`.
        has_try = any(isinstance(each, ast.Try | ast.TryStar) for each in own)
        self.outliving = self.listed if has_try else code.co_cellvars

    @property
    def variables(self) -> set[str]:
        return self.locals | self.free


def parameters_of(arguments: ast.arguments) -> list[str]:
    named = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    return [each.arg for each in (*named, arguments.vararg, arguments.kwarg) if each is not None]


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and those below it, without the insides of the scopes that it opens."""
    yield node
    for field, value in ast.iter_fields(node):
        is_inner = (field == "body" and isinstance(node, (*DEFINITIONS, ast.Lambda))) or (
            field == "target" and isinstance(node, ast.comprehension)
        )
        for child in () if is_inner else value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from own_nodes(child)


def _names_bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.alias(name, asname):
            return [asname or name.partition(".")[0]]
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
            return [node.name]
    return [node.name] if isinstance(node, DEFINITIONS) else []


def jumps_out(nodes: Sequence[ast.AST], in_loop: bool = False) -> bool:
    """Whether a `return`, `break` or `continue` among `nodes` leaves them."""

    def leaves(node: ast.AST) -> bool:
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            return isinstance(node, ast.Return) or not in_loop
        if isinstance(node, ast.For | ast.While):
            return jumps_out(node.body, True) or jumps_out(node.orelse, in_loop)
        if isinstance(node, (*DEFINITIONS, ast.expr)):
            return False
        return jumps_out(list(ast.iter_child_nodes(node)), in_loop)

    return any(map(leaves, nodes))
