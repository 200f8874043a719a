"""Rewrites statements.

Each branch and loop body becomes a *part*: a nested function that shares all the variables of the
user's. A jump becomes that part's `return` of a `Jump`, so it passes through `with` and `finally`
as it did before. What follows a statement that may jump is a part too:

    if x.sum() < 0:             def a(): return returning(x)
        return x                def b(): return frame.if_(truth(x.sum() < 0), a, None)
    return x * 2                def c(): return returning(x * 2)
                                return frame.sequence(b, c)

A nested `def` or `class` is left alone. Its functions are rewritten when they are called.
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from oarlock.jit.rewriting.expressions import Expressions
from oarlock.jit.rewriting.scopes import jumps_out
from oarlock.jit.rewriting.syntax import (
    FRAME,
    at,
    call,
    constant,
    deferred,
    function,
    load,
    runtime,
    store,
)

Statements = list[ast.stmt]


class Rewriter(Expressions):
    """Rewrites one function. `function_body` is the way in."""

    def function_body(self, node: ast.FunctionDef) -> Statements:
        names = sorted(self.scope.locals)
        variables = deferred(ast.Tuple([load(each) for each in names], ast.Load()))
        body = self._define(node, self._block(node.body), FRAME)
        run = call(node, runtime("run"), load(body.name), variables, constant(self.scope.outliving))
        # This is never reached. It makes the names local, for the parts to share.
        bindings = [at(node, ast.Assign([store(each)], constant(None))) for each in names]
        return [body, at(node, ast.Return(run)), *bindings]

    # Blocks and parts

    def _block(self, statements: Statements) -> Statements:
        """The statements, for a place where a `return` ends the enclosing part."""
        runs: list[Statements] = [[]]
        for statement in statements:
            runs[-1].append(statement)
            if statement is not statements[-1] and jumps_out([statement]):
                runs.append([])
        if len(runs) == 1:
            results = map(self.visit, statements)
            return [each for r in results for each in (r if isinstance(r, list) else [r])]
        place = runs[0][-1]
        return self._delegate(place, "sequence", [], [self._part(each) for each in runs], True)

    def _part(self, statements: Statements) -> ast.FunctionDef | None:
        return self._define(statements[0], self._block(statements)) if statements else None

    def _define(self, place: ast.stmt, body: Statements, *parameters: str) -> ast.FunctionDef:
        declared = ((ast.Global, self.scope.globals), (ast.Nonlocal, self.scope.variables))
        declarations = [kind(sorted(names)) for kind, names in declared if names]
        return at(place, function(self.fresh_name(), parameters, [*declarations, *body]))

    def _delegate(
        self,
        place: ast.stmt,
        method: str,
        values: list[ast.expr],
        parts: list[ast.FunctionDef | None],
        jumps: bool,
    ) -> Statements:
        """Defines the parts, and hands them to a method of the frame."""
        names = [constant(None) if each is None else load(each.name) for each in parts]
        result = self.frame(place, method, *values, *names)
        return [*filter(None, parts), at(place, ast.Return(result) if jumps else ast.Expr(result))]

    # Control flow

    def visit_If(self, node: ast.If) -> Statements:
        jumps, test = jumps_out([node]), self.test(node.test)
        parts = [self._part(node.body), self._part(node.orelse)]
        return self._delegate(node, "if_", [test], parts, jumps)

    def visit_While(self, node: ast.While) -> Statements:
        jumps = jumps_out([node])
        test = self._define(node, [at(node, ast.Return(self.test(node.test)))])
        parts = [test, self._part(node.body), self._part(node.orelse)]
        return self._delegate(node, "while_", [], parts, jumps)

    def visit_For(self, node: ast.For) -> Statements:
        jumps, item = jumps_out([node]), self.fresh_name()
        binding = at(node, ast.Assign([node.target], load(item)))
        body = self._define(node, self._block([binding, *node.body]), item)
        parts = [body, self._part(node.orelse)]
        return self._delegate(node, "for_", [self.visit(node.iter)], parts, jumps)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        value = self.visit(node.value or constant(None))
        return at(node, ast.Return(call(node, runtime("returning"), value)))

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return at(node, ast.Return(runtime("BREAK")))

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return at(node, ast.Return(runtime("CONTINUE")))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        text, test, node.msg = (
            constant(ast.unparse(node.test)),
            self.test(node.test),
            self._maybe(node.msg),
        )
        message = deferred(copy.deepcopy(node.msg) or constant(None))
        node.test = call(node, runtime("asserted"), test, message, text)
        return node

    # Statements that stay, around blocks that are rewritten

    def visit_With(self, node: ast.With) -> ast.stmt:
        node.items, node.body = [self.visit(each) for each in node.items], self._block(node.body)
        return node

    def visit_Match(self, node: ast.Match) -> Statements:
        node.subject = call(node, runtime("concrete"), self.visit(node.subject))
        patterns = [each for case in node.cases for each in ast.walk(case.pattern)]
        if any(isinstance(each, ast.MatchClass) for each in patterns):
            node.subject = call(node, runtime("matched"), node.subject)
        # A pattern cannot hold a call, so its dotted names are also read beforehand.
        dotted = [copy.deepcopy(each) for each in patterns if isinstance(each, ast.Attribute)]
        for case in node.cases:
            case.guard = case.guard and self.python_test(case.guard, "a `case` guard")
            case.body = self._block(case.body)
        return [*(at(node, ast.Expr(self.visit(each))) for each in dotted), node]

    def visit_Try(self, node: ast.Try | ast.TryStar) -> Statements:
        definitions: Statements = []

        def called(statements: Statements) -> tuple[ast.stmt, str]:
            """Runs the statements as a part, and keeps its jump under a name."""
            definitions.append(part := self._define(node, self._block(statements)))
            jump = self.fresh_name()
            return at(node, ast.Assign([store(jump)], call(node, load(part.name)))), jump

        if node.orelse and jumps_out(node.body):
            run, jump = called(node.body)
            parts = [self._part(node.orelse)]
            node.body = [run]
            node.orelse = self._delegate(node, "sequence", [deferred(load(jump))], parts, True)
        else:
            node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        for handler in node.handlers:
            handler.type, handler.body = self._maybe(handler.type), self._block(handler.body)
        if jumps_out(node.finalbody):
            # To return from `finally` drops the pending jump or error, so only a real jump may.
            run, jump = called(node.finalbody)
            has_jumped = call(node.finalbody[0], runtime("has_jumped"), load(jump))
            node.finalbody = [run, at(node, ast.If(has_jumped, [ast.Return(load(jump))], []))]
        else:
            node.finalbody = self._block(node.finalbody)
        return [*definitions, node]

    visit_TryStar = visit_Try

    def visit_FunctionDef(self, node: Any) -> ast.stmt:
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        if not isinstance(node, ast.ClassDef):
            self.visit(node.args)
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef

    def visit_arg(self, node: ast.arg) -> ast.arg:
        """An annotation may be kept as text."""
        return node

    # Variables

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        """Each part repeats the declarations."""
        return at(node, ast.Pass())

    visit_Nonlocal = visit_Global

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        parts = [each for target in node.targets for each in ast.walk(target)]
        self.generic_visit(node)
        if any(isinstance(each, ast.Starred) for each in parts):
            node.value = call(node, runtime("whole"), node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """A shared variable cannot be annotated."""
        if node.value is None:
            return at(node, ast.Pass())
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> Statements:
        target: Any = node.target
        reads = [call(node, runtime("altered"), each.value) for each in self._reads(target)]
        is_attribute = isinstance(target, ast.Attribute)
        target = self.visit_Attribute(target, True) if is_attribute else self.visit(target)
        node.target, node.value = target, self.visit(node.value)
        return [*(at(node, ast.Expr(each)) for each in reads), node]

    def visit_Delete(self, node: ast.Delete) -> Statements:
        return [
            statement
            for target in node.targets
            for statement in (*self._reads(target), at(target, ast.Delete([self.visit(target)])))
        ]

    def _reads(self, target: ast.expr) -> list[ast.Expr]:
        if not isinstance(target, ast.Name):
            return []
        return [at(target, ast.Expr(self.visit(at(target, load(target.id)))))]

    def _maybe(self, node: ast.expr | None) -> ast.expr | None:
        return node and self.visit(node)
