"""A PyTorch module as a layer, and a layer as a module.

A wrapper mirrors the whole tree as it now is, so its state dict has the same keys. Both sides hold
the same tensors, so either side's optimizer trains them. Only the original runs, so a wrapper
refuses a call once one of its own members has been replaced.
"""

from __future__ import annotations

import weakref
from collections.abc import MutableMapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from oarlock.core import names
from oarlock.core.access import replace_data, set_data, unwrap
from oarlock.core.dispatch import active_mode, auto_cast_policy
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.parameter import Parameter
from oarlock.core.row_major import settled
from oarlock.core.torch_private import map_leaves, members_of, unsaved_buffers_of
from oarlock.interop.half_modules import GuardedHalves
from oarlock.interop.tensors import all_from_torch, all_to_torch, from_torch
from oarlock.kernels.transcripts import lent_to_pytorch
from oarlock.nn import Layer

# The wrappers and parameters made so far, by the id of their original, so that tied ones stay tied.
_Twins = weakref.WeakValueDictionary[int, Any]
# Parameters, buffers and children, each by name.
_Stores = Sequence[MutableMapping[str, Any]]
_PARAMETERS, _BUFFERS, _CHILDREN = range(3)


def as_layer(module: torch.nn.Module) -> Layer:
    """A layer that runs `module`, and whose parameters and buffers are the module's own.

    The module computes in the dtype of its parameters: `auto_cast` converts only its inputs.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"as_layer takes a torch.nn.Module, got {type(module).__name__}")
    return TorchLayer(module, _Twins())


def as_module(layer: Layer) -> torch.nn.Module:
    """A PyTorch module that runs `layer`, and whose parameters and buffers are the layer's own."""
    if not isinstance(layer, Layer):
        raise TypeError(f"as_module takes a Layer, got {type(layer).__name__}")
    if active_mode().is_recording:
        raise RuntimeError("as_module needs dynamic mode")
    return OarlockModule(layer, _Twins())


class _Mirror:
    """What both wrappers do. `training` is kept on what is wrapped, once there is one."""

    _wrapped: Any = None
    _twins = _Twins()
    # As of the last look at what is wrapped: the ids of its members, and the twin of each.
    _sources: Sequence[dict[str, int]] = ({}, {}, {})
    _mirrored: dict[str, Any] = {}  # noqa: RUF012
    _is_following = False

    def _start(self, wrapped: Any, twins: _Twins) -> None:
        vars(self).update(_wrapped=wrapped, _twins=twins, _mirrored={})
        twins[id(wrapped)] = self
        self._follow()

    def _own_stores(self) -> _Stores:
        raise NotImplementedError

    def _wrapped_stores(self) -> _Stores:
        raise NotImplementedError

    def _mirror(self, store: int, name: str, original: Any) -> Any:
        """The twin of a member of what is wrapped."""
        raise NotImplementedError

    def __getattribute__(self, name: str) -> Any:
        # The original cannot tell of a change, so look before a member or a store of them is read.
        if not hasattr(type(self), name):
            self._follow()
        return super().__getattribute__(name)

    def _follow(self) -> None:
        if self._wrapped is None or self._is_following:
            return
        stores = self._wrapped_stores()
        sources = [{name: id(each) for name, each in store.items()} for store in stores]
        if sources != self._sources:
            vars(self)["_is_following"] = True
            try:
                self._take_changes(stores, sources)
            finally:
                vars(self)["_is_following"] = False
            vars(self)["_sources"] = sources

    def _take_changes(self, stores: _Stores, sources: Sequence[dict[str, int]]) -> None:
        """A member that the original has kept stays, and only moves to its place in the order."""
        own = self._own_stores()
        for members, old, new in zip(own, self._sources, sources, strict=True):
            for name in (each for each in old if old[each] != new.get(each)):
                members.pop(name, None)
                self._mirrored.pop(name, None)
        for at, (members, old, new) in enumerate(zip(own, self._sources, sources, strict=True)):
            for name, original in stores[at].items() if old != new else ():
                if old.get(name) != new[name]:
                    twin = None if original is None else self._mirror(at, name, original)
                    members[name] = self._mirrored[name] = twin
                elif name in members:
                    members[name] = members.pop(name)

    def _refuse_replacements(self) -> None:
        members = {name: each for store in self._own_stores() for name, each in store.items()}
        for name, mirrored in self._mirrored.items():
            if members.get(name) is not mirrored:
                raise RuntimeError(
                    f"{name!r} was replaced in the wrapper, but the {self.extra_repr()} that runs "
                    "still has the old one: write into the tensor, or replace it in the original"
                )

    def extra_repr(self) -> str:
        return type(self._wrapped).__name__

    @property
    def training(self) -> bool:
        return self._wrapped.training

    @training.setter
    def training(self, training: bool) -> None:
        if self._wrapped is not None:
            self._wrapped.training = training


class TorchLayer(_Mirror, Layer):
    """What `as_layer` returns."""

    _wrapped: torch.nn.Module

    def __init__(self, module: torch.nn.Module, twins: _Twins) -> None:
        _refuse_recording()
        super().__init__(f"torch_{type(module).__name__.lower()}")
        # A norm's kernel wants its weights in the dtype of its running statistics.
        self._cast_to_low_precision = getattr(module, "running_mean", None) is None
        self._start(module, twins)

    def _own_stores(self) -> _Stores:
        table = vars(self)  # Each attribute would look at the module again.
        return table["_parameters"], table["_buffers"], table["_sub_layers"]

    def _wrapped_stores(self) -> _Stores:
        return members_of(self._wrapped)

    def _mirror(self, store: int, name: str, original: Any) -> Any:
        if store == _BUFFERS:
            is_saved = name not in unsaved_buffers_of(self._wrapped)
            _mark(self._non_persistable_buffer_names_set, name, is_saved)
            return from_torch(original)
        if (twin := self._twins.get(id(original))) is not None:
            return twin
        if store == _CHILDREN:
            return TorchLayer(original, self._twins)
        self._twins[id(original)] = twin = self._parameter_on(original, is_bias=name == "bias")
        return twin

    def _parameter_on(self, data: torch.Tensor, is_bias: bool) -> Parameter:
        name = names.generate(f"{self.full_name()}.{'b' if is_bias else 'w'}")
        parameter = Parameter(from_torch(data), name=name, trainable=False)
        set_data(parameter, data)
        return parameter

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_recording()
        for each in self.sublayers(include_self=True):
            if isinstance(each, TorchLayer):
                each._refuse_replacements()
        args, kwargs = all_to_torch((args, kwargs))
        if auto_cast_policy() is not None:
            args, kwargs = self._in_own_dtype((args, kwargs))
        has_halves = any(each.dtype in HALF_TYPES for each in self._wrapped.parameters())
        with GuardedHalves() if has_halves else nullcontext(), lent_to_pytorch():
            result = self._wrapped(*args, **kwargs)
        return all_from_torch(result)

    def _in_own_dtype(self, inputs: Any) -> Any:
        weight = next((p for p in self._wrapped.parameters() if p.is_floating_point()), None)
        if weight is None:
            return inputs
        return map_leaves(
            torch.Tensor, lambda x: x.to(weight.dtype) if x.is_floating_point() else x, inputs
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return as_layer, (self._wrapped,)


class OarlockModule(_Mirror, torch.nn.Module):
    """What `as_module` returns."""

    _wrapped: Layer

    def __init__(self, layer: Layer, twins: _Twins) -> None:
        super().__init__()
        self._start(layer, twins)

    def _own_stores(self) -> _Stores:
        return members_of(self)

    def _wrapped_stores(self) -> _Stores:
        layer = self._wrapped
        parameters, buffers = (
            {name: None if each is None else unwrap(each) for name, each in store.items()}
            for store in (layer._parameters, layer._buffers)
        )
        return parameters, buffers, layer._sub_layers

    def _mirror(self, store: int, name: str, original: Any) -> Any:
        if store == _CHILDREN:
            twin = self._twins.get(id(original))
            return OarlockModule(original, self._twins) if twin is None else twin
        if store == _PARAMETERS:
            # A new `torch.nn.Parameter` would be another leaf, with a gradient of its own.
            original.__class__ = torch.nn.Parameter
        else:
            is_saved = name not in self._wrapped._non_persistable_buffer_names_set
            _mark(unsaved_buffers_of(self), name, is_saved)
        return settled(original)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        for each in self.modules():
            if isinstance(each, OarlockModule):
                each._refuse_replacements()
        args, kwargs = all_from_torch((args, kwargs))
        return all_to_torch(self._wrapped(*args, **kwargs))

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """`to`, `half` and the like replace a module's buffers, so the layer takes the new ones."""
        super()._apply(fn, recurse)
        for name, data in [*self.named_buffers(recurse=False, remove_duplicate=False)]:
            self._mirrored[name] = data
            set_data(self._wrapped._buffers[name], data)
        for parameter in self._wrapped._parameters.values():
            if parameter is not None:
                replace_data(parameter, unwrap(parameter))
        self._follow()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return as_module, (self._wrapped,)


def _mark(unsaved: set[str], name: str, is_saved: bool) -> None:
    (unsaved.discard if is_saved else unsaved.add)(name)


def _refuse_recording() -> None:
    active_mode().frozen("running a PyTorch module")
    if active_mode().is_recording:
        raise NotImplementedError("a static graph cannot hold a PyTorch module")
