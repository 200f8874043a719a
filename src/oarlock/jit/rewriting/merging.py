"""Joins the values that two paths give one variable.

Their *form* is what they have in common, with a `Slot` for each tensor or number that differs. The
branch or loop yields the contents of the slots, and the variable gets the form filled with them.
"""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Value
from oarlock.jit.nests import rebuilt
from oarlock.jit.rewriting.snapshots import UNSET, reachable
from oarlock.jit.rewriting.symbolic import (
    ABSENT,
    KINDS,
    NUMBER_TYPES,
    Choose,
    Either,
    Number,
    Unusable,
    kind_of,
    tensor_of,
)

_PLAIN = (bool, int, float, complex, str, bytes, range, slice, np.number, np.bool_)


class Mismatch(Exception):
    """Says what the two values are."""


@dataclass(eq=False)
class Slot:
    """The place of a tensor or a Python number. `kind` is one of `KINDS`."""

    kind: type
    dtype: dtypes.dtype
    shape: tuple[int, ...] = ()

    def tensor_for(self, value: Any) -> Tensor:
        if value is ABSENT:
            return ops.zeros([abs(size) for size in self.shape], self.dtype)
        return value if self.kind is Tensor else tensor_of(value, self.dtype)


@dataclass(eq=False)
class Nest:
    """A container like `model`, or an `Either` if that is None."""

    model: Any
    parts: dict[Any, Any]


class Merger:
    """Finds forms. Variables that share an object on both paths share its form."""

    def __init__(self, outside: Block) -> None:
        self._outside = outside
        self._forms: dict[tuple[int, int], tuple[Any, ...]] = {}
        self._kept: set[int] = set()
        # The mutable containers that were joined, by their form.
        self.containers: dict[Nest, list[Any]] = {}

    def form(self, first: Any, second: Any) -> Any:
        """`first` may be a form already. It is then the result, if `second` fits it."""
        key = (id(first), id(second))
        if key not in self._forms:
            self._forms[key] = (self._joined(first, second), first, second)
        return self._forms[key][0]

    def _joined(self, first: Any, second: Any) -> Any:
        if first is second or (_is_plain(first, second) and repr(first) == repr(second)):
            return first
        given = [each for each in (first, second) if each is not ABSENT]
        if unusable := [each for each in given if isinstance(each, Unusable)]:
            return unusable[0]
        is_form = isinstance(first, Slot | Nest)
        if len(given) == 1 and not is_form and not self._is_made_inside(given[0]):
            return given[0]
        kinds = {_kind(each) for each in given}
        if len(kinds) == 1 and kinds <= set(KINDS):
            return self._slot(first, given)
        is_either = None not in kinds
        models = [] if is_either else [_model(each) for each in given]
        outlines = [_outline(each) for each in models]
        if not is_either and (outlines[0] is None or outlines[0] != outlines[-1]):
            raise Mismatch(_contrast(given))
        ours, theirs = _parts(first, is_either), _parts(second, is_either)
        parts = {
            key: self.form(ours.get(key, ABSENT), theirs.get(key, ABSENT)) for key in ours | theirs
        }
        fits = isinstance(first, Nest) and _are_same(parts, first.parts) and self._keeps(first)
        nest = first if fits else Nest(models[0] if models else None, parts)
        if models and not isinstance(models[0], tuple):
            self.containers[nest] = models
        return nest

    def _slot(self, first: Any, given: list[Any]) -> Slot:
        kind: Any = _kind(given[0])
        if kind is Tensor and len({(each.dtype, len(each.shape)) for each in given}) > 1:
            raise Mismatch(_contrast(given))
        if isinstance(first, Slot) and self._keeps(first):
            return first
        if kind is Tensor:
            return Slot(kind, given[0].dtype, tuple(given[0].shape))
        return Slot(kind, NUMBER_TYPES[kind])

    def _keeps(self, form: Slot | Nest) -> bool:
        """A form that was shared stays with the first of the variables that now differ."""
        is_free = id(form) not in self._kept
        self._kept.add(id(form))
        return is_free

    def _is_made_inside(self, value: Any) -> bool:
        return any(
            issubclass(type(each), Value) and each.block.parent_block is self._outside
            for each in reachable(value)
        )


def contents(form: Any, value: Any, found: dict[Slot, Any]) -> dict[Slot, Any]:
    """Adds to `found` what `value` has in each slot of its form."""
    if isinstance(form, Slot):
        found.setdefault(form, value)
    elif isinstance(form, Nest):
        parts = _parts(value, form.model is None)
        for key, part in form.parts.items():
            contents(part, parts.get(key, ABSENT), found)
    return found


def filled(form: Any, tensors: Mapping[Slot, Tensor], made: dict[Any, Any], choose: Choose) -> Any:
    """The value of that form. `made` holds those of the forms that were already filled."""
    if not isinstance(form, Slot | Nest):
        return form
    if form in made:
        return made[form]
    if isinstance(form, Slot):
        made[form] = tensors[form] if form.kind is Tensor else Number(tensors[form])
    else:
        parts = {key: filled(part, tensors, made, choose) for key, part in form.parts.items()}
        if form.model is None:
            made[form] = Either(parts.pop("which"), parts, choose)
        else:
            made[form] = rebuilt(form.model, parts)
    return made[form]


def _is_plain(first: Any, second: Any) -> bool:
    return type(first) is type(second) and isinstance(first, _PLAIN)


def _are_same(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    return first.keys() == second.keys() and all(first[key] is second[key] for key in first)


def _kind(value: Any) -> type | None:
    if isinstance(value, Either) or (isinstance(value, Nest) and value.model is None):
        return Either
    return value.kind if isinstance(value, Slot) else kind_of(value)


def _model(value: Any) -> Any:
    return value.model if isinstance(value, Nest) else value


def _items(container: Any) -> dict[Any, Any] | None:
    """The parts of a container that can be made again from them."""
    kind = type(container)
    if kind in (tuple, list, Size) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return dict(enumerate(container))
    if kind in (dict, OrderedDict):
        return dict(container)
    if isinstance(container, dict | list):
        return None
    if dataclasses.is_dataclass(kind) and not hasattr(container, "__dict__"):
        return {each.name: getattr(container, each.name) for each in dataclasses.fields(kind)}
    is_record = kind is SimpleNamespace or dataclasses.is_dataclass(kind)
    return dict(vars(container)) if is_record else None


def _outline(container: Any) -> Any:
    items = _items(container)
    return None if items is None else (type(container), list(items))


def _parts(value: Any, is_either: bool) -> dict[Any, Any]:
    if value is ABSENT or isinstance(value, Nest):
        return {} if value is ABSENT else value.parts
    if not is_either:
        return _items(value) or {}
    if isinstance(value, Either):
        return {"which": value._which, **value._options}
    return {"which": KINDS.index(_kind(value)), _kind(value): value}


def _contrast(given: list[Any]) -> str:
    if len(given) == 1:
        return f"{_described(given[0])} that holds tensors made there"
    first, second = map(_described, given)
    return f"{first} on one path and {'another' if first == second else second} on the other"


def _described(value: Any) -> str:
    kind, model = _kind(value), _model(value)
    if kind is Tensor:
        return f"a {value.dtype.label} tensor of shape {list(value.shape)}"
    if kind is not None:
        return "a number or tensor" if kind is Either else f"a Python {kind.__name__}"
    if value is UNSET or value is None or isinstance(value, _PLAIN):
        return "not set" if value is UNSET else repr(value)
    size = f" of {len(model)}" if isinstance(model, tuple | list) else ""
    keys = f" with the keys {list(model)}" if isinstance(model, dict) else ""
    return f"a {type(model).__name__}{size}{keys}"
