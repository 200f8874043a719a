"""Follows which of our classes each variable holds, to find the attributes that they lack.

Whatever is in doubt is unknown, and nothing is said of it.
"""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from oarlock.cli.check.attributes import computes_names, may_have
from oarlock.cli.check.names import Scope, bindings, dotted, gap_in, is_for_types, own_nodes
from oarlock.compat.completion import resolve
from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor

_CONTAINER = re.compile(r"(?:list|Iterator|Sequence)\[(.*)\]")
_PAIR = re.compile(r"tuple\[(\w+), (\w+)\]")


class Missing(NamedTuple):
    line: int
    owner: str
    name: str
    is_of_subclass: bool


@dataclass(frozen=True)
class _Instance:
    kind: type
    # For the `self` of a user's subclass: what its attributes hold.
    fields: dict[str, _Type] | None = field(default=None, compare=False)
    is_open: bool = False  # Whether it may have any attribute.


@dataclass(frozen=True)
class _Callable:
    gives: _Type


@dataclass(frozen=True)
class _Many:
    each: _Type


@dataclass(frozen=True)
class _Tuple:
    items: tuple[_Type, ...]


_Type = _Instance | _Callable | _Many | _Tuple | None
_TENSOR = _Instance(Tensor)


def missing_attributes(tree: ast.Module) -> list[Missing]:
    found: list[Missing] = []
    _Body(bindings(tree, {}), {}, found).run(tree.body)
    return found


class _Body:
    """Goes through the statements of one function or module, in order."""

    def __init__(self, scope: Scope, subclasses: dict[str, _Instance], found: list[Missing]):
        self._scope, self._subclasses, self._found = scope, subclasses, found
        self._held: dict[str, _Type] = {}

    def run(self, statements: Iterable[ast.AST]) -> None:
        for each in statements:
            self._statement(each)

    def _statement(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                held = self._type_of(value)
                for target in targets:
                    self._assign(target, held)
            case ast.AnnAssign(target, _, value) if value is not None:
                self._assign(target, self._type_of(value))
            case ast.AugAssign(ast.Name(variable) as target, _, value):
                self._type_of(value)
                self._assign(target, _if_tensor(self._held.get(variable)))
            case ast.If(test, body, orelse):
                self._type_of(test)
                self._either([] if is_for_types(test) else body, orelse)
            case ast.For(target, source, body, orelse):
                many = self._type_of(source)
                self._forget(node)
                self._assign(target, many.each if isinstance(many, _Many) else None)
                for block in (body, orelse):
                    self.run(block)
                    self._forget(node)
            case ast.With(items, body):
                for item in items:
                    self._type_of(item.context_expr)
                    self._forget(item)
                self.run(body)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._function(node, None)
            case ast.ClassDef():
                self._class(node)
            case ast.expr():
                self._type_of(node)
            case _:  # Its parts may run in any order, or not to their end.
                self._forget(node)
                for _, part in ast.iter_fields(node):
                    parts = part if isinstance(part, list) else [part]
                    self.run(each for each in parts if isinstance(each, ast.AST))
                    self._forget(node)

    def _either(self, first: list[ast.stmt], second: list[ast.stmt]) -> None:
        before = dict(self._held)
        self.run(first)
        after, self._held = self._held, before
        self.run(second)
        self._held = {name: x for name, x in after.items() if self._held.get(name) == x}

    def _forget(self, node: ast.AST) -> None:
        """Makes unknown all that `node` may assign."""
        for each in own_nodes(node) if self._held else ():
            if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
                self._held.pop(each.id, None)

    def _assign(self, target: ast.expr, held: _Type) -> None:
        match target:
            case ast.Name(variable):
                self._held[variable] = held
            case ast.Tuple(parts) if isinstance(held, _Tuple) and len(parts) == len(held.items):
                for part, item in zip(parts, held.items, strict=True):
                    self._assign(part, item)
            case _:
                self._type_of(target)
                self._forget(target)

    # Definitions

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef, own: _Type) -> None:
        inner = _Body(self._scope | bindings(node, self._scope), self._subclasses, self._found)
        parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        for each in parameters:
            # Any other annotation may name the base of a class that has more.
            if each.annotation is not None and self._named(each.annotation) is Tensor:
                inner._held[each.arg] = _TENSOR
        if parameters and parameters[0].arg == "self":
            inner._held["self"] = own
        inner.run(node.body)

    def _class(self, node: ast.ClassDef) -> None:
        own = self._instance_of(node)
        if own is not None:
            self._subclasses[node.name] = own
        for each in node.body:
            if isinstance(each, ast.FunctionDef):
                self._function(each, own)

    def _instance_of(self, node: ast.ClassDef) -> _Instance | None:
        """The `self` of a user's class."""
        bases = [each for each in node.bases if getattr(each, "id", None) != "object"]
        base = _Instance(object, is_open=True)
        if len(bases) == 1 and _is_our_class(kind := self._named(bases[0])):
            base = _Instance(kind)
        elif len(bases) == 1:
            base = self._subclasses.get(getattr(bases[0], "id", ""), base)
        is_open = base.is_open or computes_names(node) or bool(node.keywords)
        return replace(base, fields=dict(self._fields(node, base)), is_open=is_open)

    def _fields(self, node: ast.ClassDef, base: _Instance) -> Iterator[tuple[str, _Type]]:
        """An attribute is known if every assignment to it gives the same type, or None."""
        values = {id(x.targets[0]): x.value for x in ast.walk(node) if isinstance(x, ast.Assign)}
        given: dict[str, list[_Type]] = {}
        quiet = _Body(self._scope, {}, [])
        quiet._held["self"] = replace(base, fields={})
        for each in ast.walk(node):
            match each:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    value = values.get(id(each))
                    if not isinstance(value, ast.Constant) or value.value is not None:
                        held = None if value is None else quiet._type_of(value)
                        given.setdefault(name, []).append(held)
        for name, (first, *others) in given.items():
            yield name, first if all(each == first for each in others) else None

    # Expressions

    def _named(self, node: ast.AST) -> Any:
        """What a dotted Paddle name stands for, if it does."""
        name = dotted(node, self._scope)
        try:
            return None if name is None or gap_in(name) else resolve(name.partition(".")[2])
        except AttributeError:
            return None

    def _type_of(self, node: ast.AST) -> _Type:
        match node:
            case ast.Name(variable) if variable in self._held:
                return self._held[variable]
            case ast.Name() | ast.Attribute() if (thing := self._named(node)) is not None:
                return _Callable(_Instance(thing) if _is_our_class(thing) else _result(thing))
            case ast.Attribute(owner, name, context):
                held = self._type_of(owner)
                if isinstance(held, _Instance) and isinstance(context, ast.Load):
                    return self._attribute(held, name, node.end_lineno or node.lineno)
            case ast.Call(ast.Name("isinstance"), [ast.Name(variable), _]) if variable != "self":
                self._held[variable] = None  # The code expects other types too.
            case ast.Call(ast.Name("super"), arguments):
                own = self._held.get("self")
                return replace(own, fields={}) if isinstance(own, _Instance) else None
            case ast.Call(callee, arguments, keywords):
                called = self._type_of(callee)
                self.run([*arguments, *(each.value for each in keywords)])
                if isinstance(called, _Instance) and called.fields is None:
                    return _result(getattr(called.kind, "forward", None))
                return called.gives if isinstance(called, _Callable) else None
            case ast.BinOp(left, _, right) | ast.Compare(
                left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]
            ):
                first, second = self._type_of(left), self._type_of(right)
                is_number = isinstance(left, ast.Constant) and isinstance(left.value, int | float)
                return _if_tensor(second if is_number else first)
            case ast.UnaryOp(ast.USub() | ast.Invert(), operand):
                return _if_tensor(self._type_of(operand))
            case ast.Subscript(owner, index):
                held, _ = self._type_of(owner), self._type_of(index)
                if isinstance(held, _Many) and isinstance(index, ast.Constant):
                    return held.each
                return _if_tensor(held)
            case ast.IfExp(test, first, second):
                self.run([test, first, second])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                before = dict(self._held)
                for each in node.generators:
                    many = self._type_of(each.iter)
                    self._assign(each.target, many.each if isinstance(many, _Many) else None)
                    self.run(each.ifs)
                self.run([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
                self._held = before
            case ast.NamedExpr(target, value):
                self._type_of(value)
                self._assign(target, None)
            case ast.Lambda():
                pass
            case _:
                self.run(each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
        return None

    def _attribute(self, owner: _Instance, name: str, line: int) -> _Type:
        if owner.fields is not None and name in owner.fields:
            return owner.fields[name]
        is_of_subclass = owner.fields is not None
        if not (owner.is_open or may_have(owner.kind, name)):
            self._found.append(Missing(line, owner.kind.__name__, name, is_of_subclass))
        member = inspect.getattr_static(owner.kind, name, None)
        if name == "create_parameter":  # It is not annotated, as it may also give None.
            return _Callable(_Instance(Parameter))
        if is_of_subclass and name not in ("parameters", "named_parameters"):
            return None  # Subclasses override the rest.
        if isinstance(member, property):
            return _result(member.fget, owner)
        return _Callable(_result(member, owner)) if inspect.isfunction(member) else None


def _if_tensor(held: _Type) -> _Type:
    return _TENSOR if isinstance(held, _Instance) and issubclass(held.kind, Tensor) else None


def _is_our_class(thing: Any) -> bool:
    return isinstance(thing, type) and thing.__module__.startswith("oarlock.")


def _result(function: Any, own: _Type = None) -> _Type:
    """What a function of ours is annotated to return."""
    if not inspect.isfunction(function):
        return None
    text = function.__annotations__.get("return")
    if text == "Self":
        return own
    return _annotated(text, inspect.unwrap(function)) if isinstance(text, str) else None


@functools.cache
def _annotated(text: str, function: Any) -> _Type:
    if found := _CONTAINER.fullmatch(text):
        return _Many(_annotated(found[1], function))
    if found := _PAIR.fullmatch(text):
        return _Tuple(tuple(_annotated(each, function) for each in found.groups()))
    # An op's function is made apart from its kernel's module.
    kind = function.__globals__.get(text, Tensor if text == "Tensor" else None)
    if not _is_our_class(kind):
        return None
    # What is only said to be a layer or an optimizer may be a user's own.
    return _Instance(kind, is_open=not issubclass(kind, Tensor) and bool(kind.__subclasses__()))
