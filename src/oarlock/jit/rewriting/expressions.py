"""Rewrites expressions. An operand that Python may skip becomes a lambda."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oarlock.jit.rewriting.scopes import FRAME_READERS, Scope, own_nodes, parameters_of
from oarlock.jit.rewriting.syntax import (
    ADDED,
    CALLEE,
    FRAME,
    at,
    call,
    constant,
    deferred,
    load,
    runtime,
)


class Expressions(ast.NodeTransformer):
    """The half of `statements.Rewriter` that visits expressions."""

    def __init__(self, scope: Scope, class_name: str | None) -> None:
        self.scope, self._class_name = scope, (class_name or "").lstrip("_")
        # The parameters of the user's lambda that is being visited, if one is.
        self._lambda: list[str] | None = None
        self._is_deferred = False
        self._counter = itertools.count()

    def fresh_name(self) -> str:
        return f"{ADDED}part{next(self._counter)}"

    def frame(self, place: ast.stmt | ast.expr, method: str, *arguments: ast.expr) -> ast.Call:
        # A lambda may outlive the call that made it, and should not keep all its variables.
        owner = load(FRAME) if self._lambda is None else runtime("NO_FRAME")
        return call(place, ast.Attribute(owner, method, ast.Load()), *arguments)

    # Variables

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = isinstance(node.ctx, ast.Load) and node.id in self.scope.variables
        return call(node, runtime("read"), deferred(node)) if is_read else node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self.visit(node.value)
        if not self._is_deferred:
            return node
        return call(node, runtime("assign"), deferred(load(node.target.id)), node.value)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.visit(node.args)
        with self._setting(_lambda=parameters_of(node.args), _is_deferred=False):
            node.body = self.visit(node.body)
        return node

    # Calls, and what else could lose a number that only the program knows

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = node.func
        bare = getattr(function, "id", None) if not node.args and not node.keywords else None
        self.generic_visit(node)
        if bare not in FRAME_READERS or bare in self.scope.variables:
            node.func = call(function, constant(CALLEE), node.func)
        if isinstance(function, ast.Attribute) and function.end_lineno != node.lineno:
            # As Python does, blame a link in a chain of methods on the line that names it.
            node.lineno = node.func.lineno = node.func.end_lineno = function.end_lineno or 0
            node.col_offset = 0
        if bare is None or bare in self.scope.variables:
            return node
        receivers = self.scope.parameters if self._lambda is None else self._lambda
        if bare == "super" and "__class__" in self.scope.free and receivers:
            node.args = [load("__class__"), load(receivers[0])]
        elif bare in ("locals", "vars", "dir") and self._lambda is None:
            return call(node, runtime("without_added"), node, constant(self.scope.listed))
        return node

    def visit_Attribute(self, node: ast.Attribute, is_augmented: bool = False) -> ast.expr:
        self.generic_visit(node)
        is_private = self._class_name and node.attr[:2] == "__" and node.attr[-2:] != "__"
        name = constant(f"_{self._class_name}{node.attr}" if is_private else node.attr)
        if not isinstance(node.ctx, ast.Load):
            node.value = call(node, runtime("setting"), node.value, name, constant(is_augmented))
            return node
        node.value = call(node, runtime("reading"), node.value, name)
        return call(node, runtime("shape_of"), node.value) if node.attr == "shape" else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        helper = "subscripted" if isinstance(node.ctx, ast.Load) else "stored_in"
        node.value = call(node, runtime(helper), node.value)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = _examined(node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        node.right = _examined(node.right) if isinstance(node.op, ast.Mod) else node.right
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) > 1:
            return self._chain(node, self.visit)
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            node.left, node.comparators = _examined(node.left), [*map(_examined, node.comparators)]
        if isinstance(node.ops[0], ast.Eq | ast.NotEq):
            node.left = call(node, runtime("comparable"), node.left)
            node.comparators = [call(node, runtime("comparable"), *node.comparators)]
        if not isinstance(node.ops[0], ast.Is | ast.IsNot):
            return node
        same = call(node, runtime("identical"), node.left, *node.comparators)
        return same if isinstance(node.ops[0], ast.Is) else at(node, ast.UnaryOp(ast.Not(), same))

    # Conditions

    def test(self, node: ast.expr) -> ast.expr:
        """The truth of `node`. Its operands then need not agree in type."""
        if isinstance(node, ast.BoolOp | ast.IfExp) and self._can_defer(node):
            return self._choice(node, self.test)
        if isinstance(node, ast.Compare) and len(node.ops) > 1 and self._can_defer(node):
            return self._chain(node, self.test)
        return call(node, runtime("truth"), self.visit(node))

    def python_test(self, node: ast.expr, construct: str) -> ast.expr:
        """The truth of `node`, where it cannot be left to the program."""
        return call(node, runtime("decided"), self.test(node), constant(construct))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return call(node, runtime("negated"), self.test(node.operand))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp | ast.IfExp) -> Any:
        return self._choice(node, self.visit) if self._can_defer(node) else self.generic_visit(node)

    visit_IfExp = visit_BoolOp

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        node.target = self.visit(node.target)
        node.iter = call(node.iter, runtime("whole"), self.visit(node.iter))
        node.ifs = [self.python_test(each, "a comprehension's `if`") for each in node.ifs]
        return node

    def _choice(self, node: ast.BoolOp | ast.IfExp, operand: Any) -> ast.expr:
        if isinstance(node, ast.IfExp):
            method, first, rest = "choose", self.test(node.test), [node.body, node.orelse]
        else:
            method = "and_" if isinstance(node.op, ast.And) else "or_"
            first, rest = operand(node.values[0]), node.values[1:]
        with self._setting(_is_deferred=True):
            return self.frame(node, method, first, *(deferred(operand(each)) for each in rest))

    def _chain(self, node: ast.Compare, operand: Any) -> Any:
        """`a < b < c` is `(lambda x, y: x < y and y < c)(a, b)`."""
        if not self._can_defer(node):
            return self.generic_visit(node)
        left, middle = self.fresh_name(), self.fresh_name()
        links: list[ast.expr] = [
            at(node, ast.Compare(load(left), node.ops[:1], [load(middle)])),
            at(node, ast.Compare(load(middle), node.ops[1:], node.comparators[1:])),
        ]
        arguments = self.visit(node.left), self.visit(node.comparators[0])
        both = operand(at(node, ast.BoolOp(ast.And(), links)))
        return call(node, deferred(both, left, middle), *arguments)

    def _can_defer(self, node: ast.expr) -> bool:
        """Whether `node` would mean the same inside a lambda."""
        assignable = self.scope.variables if self._lambda is None else ()
        for each in own_nodes(node):
            match each:
                case ast.Call(ast.Name(name)) if name in FRAME_READERS:
                    return False
                case ast.NamedExpr(ast.Name(name)) if name not in assignable:
                    return False
                case ast.Await() | ast.Yield() | ast.YieldFrom():
                    return False
        return True

    @contextmanager
    def _setting(self, **settings: Any) -> Iterator[None]:
        earlier = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        yield
        vars(self).update(earlier)


def _examined(node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Constant) else ast.Call(runtime("examined"), [node], [])
