"""Which attributes an object can have: those that our classes set, and those that a user adds."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections.abc import Iterator

from oarlock.core.tensor import Tensor

# The functions that take an attribute's name, and its place among their arguments.
_ADDING = dict.fromkeys(
    ("add_module", "add_parameter", "add_sublayer", "register_buffer", "register_parameter"), 0
)
_SETTING = {"setattr": 1, "__setattr__": 0}
_ASKING = {"hasattr": 1, "getattr": 1}


def _names_given(tree: ast.AST, functions: dict[str, int]) -> Iterator[str | None]:
    """The attribute that each call of one of `functions` names, or None if it is computed."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            at = functions.get(getattr(node.func, "attr", getattr(node.func, "id", "")))
            if at is None:
                continue
            for name in node.args[at : at + 1] or [
                x.value for x in node.keywords if x.arg == "name"
            ]:
                yield str(name.value) if isinstance(name, ast.Constant) else None


def computes_names(definition: ast.ClassDef) -> bool:
    """Whether a user's class has attributes that its text does not spell out."""
    mentioned = {getattr(x, "name", getattr(x, "attr", None)) for x in ast.walk(definition)}
    is_dynamic = not mentioned.isdisjoint(("__getattr__", "__dict__"))
    return is_dynamic or None in _names_given(definition, _ADDING | _SETTING)


class Provided:
    """The attributes that the checked code itself sets, or asks about before it reads them."""

    def __init__(self) -> None:
        self._on_any: set[str | None] = set()
        self._in_classes: set[str] = set()

    def add(self, tree: ast.Module) -> None:
        self._on_any.update(_names_given(tree, _ADDING | _SETTING | _ASKING))
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    self._in_classes.add(name)
                case ast.Attribute(_, name, ast.Store()):
                    self._on_any.add(name)
                case ast.ClassDef(body=body):
                    self._in_classes.update(name for each in body for name in _defined_by(each))

    def has(self, name: str, is_of_subclass: bool) -> bool:
        return name in self._on_any or (is_of_subclass and name in self._in_classes)


def _defined_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield statement.name
        return
    for child in ast.walk(statement):
        if isinstance(child, ast.FunctionDef):
            yield child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id


def may_have(kind: type, name: str) -> bool:
    """Whether an instance of one of our classes might have the attribute."""
    known = _attributes_of(kind)
    return known is None or name in known


@functools.cache
def _attributes_of(kind: type) -> frozenset[str] | None:
    """None if they cannot be listed."""
    from oarlock.ir.value import ParameterValue
    from oarlock.nn import Layer

    if issubclass(kind, Tensor):
        kind = ParameterValue  # It has what a tensor, a parameter and a static value have.
    found = set(dir(kind))
    ours = [each for each in kind.__mro__ if each.__module__.startswith("oarlock.")]
    definitions = [_classes_in(each.__module__).get(each.__name__) for each in ours]
    for each, definition in zip(ours, definitions, strict=True):
        found.update(inspect.get_annotations(each))
        if definition is None:  # A factory made it.
            return None
        found.update(_stored_by(definition))
        if each in Layer.__mro__:  # Its ways to add a member say nothing of what is added.
            continue
        members = list(_names_given(definition, _ADDING))
        if None in members or vars(each).keys() & {"__getattr__", "__setattr__"}:
            return None
        found.update(filter(None, members))
        if None in _names_given(definition, _SETTING):
            found.update(name for x in definitions if x is not None for name in _settings_of(x))
    return frozenset(found)


@functools.cache
def _classes_in(module: str) -> dict[str, ast.ClassDef]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {each.name: each for each in ast.walk(tree) if isinstance(each, ast.ClassDef)}


def _stored_by(definition: ast.ClassDef) -> Iterator[str]:
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def _settings_of(definition: ast.ClassDef) -> Iterator[str]:
    """Layers and optimizers keep what their constructors pass on, by a call of `setattr`."""
    for node in ast.walk(definition):
        match node:
            case ast.keyword(str(name)):
                yield name
            case ast.arg(name):
                yield f"_{name}"
            case ast.Dict(keys):
                yield from (f"_{each.value!s}" for each in keys if isinstance(each, ast.Constant))
