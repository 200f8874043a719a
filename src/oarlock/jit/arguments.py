"""Takes a call's arguments apart into tensors, and a key that stands for everything else."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from types import MethodType
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core.access import has_wide_gradient, unwrap
from oarlock.core.dispatch import active_policy
from oarlock.core.errors import warn
from oarlock.core.row_major import is_row_major, settled
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor
from oarlock.ir.types import UNKNOWN
from oarlock.jit.nests import children_of, mapped_leaves, rebuilt
from oarlock.jit.plain import is_plain, plain_key
from oarlock.ops.conversion import host_tensor
from oarlock.static.input_spec import InputSpec


class Arguments:
    """`tensors` are distinct. `shapes` has those that an `InputSpec` leaves partly open."""

    def __init__(self, nest: dict[str, Any], specs: Any = None) -> None:
        self.tensors: list[Tensor] = []
        self.shapes: dict[int, Sequence[int]] = {}
        self.objects: list[Any] = []
        self._positions: dict[int, int] = {}
        self._spec_names: dict[int, str | None] = {}
        self._open: dict[int, Sequence[int]] = {}
        self.nest = nest if specs is None else self._fitted(nest, specs, "")
        self._float8 = (policy := active_policy.get()) and policy.float8
        self.key = tuple(self.nest), tuple(map(self._key, self.nest.values()))

    def _fitted(self, given: Any, spec: Any, label: str) -> Any:
        """`given`, checked against `spec`, and with a tensor for each array that it describes."""
        if isinstance(spec, InputSpec):
            tensor = _as_tensor(given, label)
            self._spec_names[id(tensor)] = spec.name
            if problem := _misfit(tensor, spec, label):
                warn(f"{problem}, so it is recorded as it is")
            elif UNKNOWN in spec.shape and is_row_major(unwrap(tensor)):
                self._open.setdefault(id(tensor), spec.shape)
            return tensor
        specs, children = children_of(spec), children_of(given)
        if specs is None or children is None:
            return given
        items = {
            key: self._fitted(each, specs.get(key), f"{label}[{key!r}]" if label else key)
            for key, each in children.items()
        }
        is_same = all(map(operator.is_, items.values(), children.values()))
        return given if is_same else rebuilt(given, items)

    def _key(self, thing: Any) -> Any:
        if isinstance(thing, Tensor) and (len(vars(thing)) == 1 or not _has_attributes(thing)):
            return self._tensor_key(thing)
        if is_plain(thing):
            return plain_key(thing)
        if (children := children_of(thing)) is not None:
            keys = map(plain_key, children) if isinstance(thing, dict) else children
            return type(thing), tuple(keys), tuple(map(self._key, children.values()))
        if isinstance(thing, np.ndarray):
            return thing.dtype, thing.shape, thing.tobytes()
        if isinstance(thing, slice):
            return slice, self._key((thing.start, thing.stop, thing.step))
        # A bound method is a new object each time that it is asked for.
        parts = (thing.__func__, thing.__self__) if isinstance(thing, MethodType) else (thing,)
        self.objects += parts
        return tuple(map(id, parts))

    def _tensor_key(self, tensor: Tensor) -> Any:
        if (identity := id(tensor)) in self._positions:
            return self._positions[identity]
        position = self._positions[identity] = len(self.tensors)
        self.tensors.append(tensor)
        data = settled(unwrap(tensor))
        layout: tuple[Any, Any] = data.shape, data.stride()
        if identity in self._open:
            self.shapes[position] = self._open[identity]
            layout = self.shapes[position], None
        gradient = data.requires_grad, data.is_leaf, has_wide_gradient(tensor)
        # A product by a view of a weight is in float8 if that weight's layer is.
        weight = self._float8 and self._key(self._float8.parameter_behind(tensor))
        return data.dtype, data.device, data.is_sparse, layout, gradient, weight

    def names(self) -> list[str]:
        """A name for each tensor: its spec's, or else the way to it."""
        found: dict[int, str] = {}

        def visit(path: str, thing: Any) -> None:
            if isinstance(thing, Tensor):
                found.setdefault(id(thing), self._spec_names.get(id(thing)) or path)
            for key, each in (children_of(thing) or {}).items():
                visit(f"{path}.{key}" if path else key, each)

        visit("", self.nest)
        return [found[id(each)] for each in self.tensors]

    def with_tensors(self, replacements: Sequence[Tensor]) -> Any:
        if self._float8:
            for tensor, replacement in zip(self.tensors, replacements, strict=True):
                self._float8.follow(tensor, replacement)

        def replaced(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray):  # The caller may fill it again, and a result hold it.
                return copy.copy(leaf)
            return replacements[self._positions[id(leaf)]] if id(leaf) in self._positions else leaf

        return mapped_leaves(self.nest, replaced)


def made_up_arguments(specs: dict[str, Any]) -> Arguments:
    """Arguments to record with, which have zeros for each `InputSpec`."""

    def made_up(spec: Any) -> Any:
        if not isinstance(spec, InputSpec):
            return spec
        tensor = ops.zeros([2 if size == UNKNOWN else size for size in spec.shape], spec.dtype)
        tensor.stop_gradient = spec.stop_gradient
        return tensor

    return Arguments(mapped_leaves(specs, made_up), specs)


def _has_attributes(tensor: Tensor) -> bool:
    """A parameter, or a tensor that the user has labelled, is an object like any other."""
    return any(name[0] != "_" for name in vars(tensor))


def checked_input(given: Any, spec: InputSpec, label: str) -> Tensor:
    """`given` as a tensor, if it fits `spec`."""
    tensor = _as_tensor(given, label)
    if problem := _misfit(tensor, spec, label):
        raise ValueError(problem)
    return tensor


def _as_tensor(given: Any, label: str) -> Tensor:
    tensor = host_tensor(given) if isinstance(given, np.ndarray) else given
    if not isinstance(tensor, Tensor):
        raise TypeError(f"input_spec says that {label} is a tensor, got {type(given).__name__}")
    return tensor


def _misfit(tensor: Tensor, spec: InputSpec, label: str) -> str | None:
    """How the two differ. Any floating dtype fits another, for `auto_cast`."""
    is_alike = tensor.dtype is spec.dtype or (
        tensor.dtype.is_floating_point and spec.dtype.is_floating_point
    )
    if is_alike and could_match(spec.shape, tensor.shape):
        return None
    return (
        f"{label} is {tensor.dtype} of shape {list(tensor.shape)}, but input_spec says "
        f"{spec.dtype} of shape {list(spec.shape)}"
    )
