"""A PyTorch module as a layer, and a layer as a module.

A wrapper mirrors the whole tree, so its state dict has the same keys. Both sides hold the same
tensors, so either side's optimizer trains them. Only the original runs, so a wrapper refuses a call
once one of its own members has been replaced.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch

from oarlock.core import names
from oarlock.core.access import replace_data, set_data, unwrap
from oarlock.core.dispatch import active_mode, active_policy
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.parameter import Parameter
from oarlock.core.torch_private import map_leaves, members_of
from oarlock.interop.half_modules import GuardedHalves
from oarlock.interop.tensors import all_from_torch, all_to_torch, from_torch
from oarlock.nn import Layer

# The wrappers and parameters made so far, by the id of their original, so that tied ones stay tied.
_Twins = dict[int, Any]


def as_layer(module: torch.nn.Module) -> Layer:
    """A layer that runs `module`, and whose parameters and buffers are the module's own.

    The module computes in the dtype of its parameters: `auto_cast` converts only its inputs.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"as_layer takes a torch.nn.Module, got {type(module).__name__}")
    return TorchLayer(module, {})


def as_module(layer: Layer) -> torch.nn.Module:
    """A PyTorch module that runs `layer`, and whose parameters and buffers are the layer's own."""
    if not isinstance(layer, Layer):
        raise TypeError(f"as_module takes a Layer, got {type(layer).__name__}")
    if active_mode().is_recording:
        raise RuntimeError("as_module needs dynamic mode")
    return OarlockModule(layer, {})


class _Mirror:
    """What both wrappers do. `training` is kept on what is wrapped, once there is one."""

    # The members as they were when they last came from what is wrapped.
    _mirrored: dict[str, Any]

    def _own_members(self) -> dict[str, Any]:
        """The wrapper's parameters, buffers and children, by name."""
        raise NotImplementedError

    def _refuse_replacements(self) -> None:
        members = self._own_members()
        for name, mirrored in self._mirrored.items():
            if members.get(name) is not mirrored:
                original = type(vars(self)["_wrapped"]).__name__
                raise RuntimeError(
                    f"{name!r} was replaced in the wrapper, but the {original} that runs still has "
                    "the old one: write into the tensor, or change the original and wrap it again"
                )

    @property
    def training(self) -> bool:
        return vars(self)["_wrapped"].training

    @training.setter
    def training(self, training: bool) -> None:
        if "_wrapped" in vars(self):
            vars(self)["_wrapped"].training = training


class TorchLayer(_Mirror, Layer):
    """What `as_layer` returns."""

    _wrapped: torch.nn.Module

    def __init__(self, module: torch.nn.Module, twins: _Twins) -> None:
        _refuse_recording()
        super().__init__(f"torch_{type(module).__name__.lower()}")
        self._wrapped, twins[id(module)] = module, self
        parameters, buffers, transient, children = members_of(module)
        # A norm's kernel wants its weights in the dtype of its running statistics.
        self._cast_to_low_precision = buffers.get("running_mean") is None
        for name, data in parameters.items():
            if data is not None and id(data) not in twins:
                twins[id(data)] = self._parameter_on(data, is_bias=name == "bias")
            self.add_parameter(name, twins.get(id(data)))
        for name, data in buffers.items():
            self.register_buffer(name, all_from_torch(data), name not in transient)
        for name, child in children.items():
            if child is not None:
                twin = twins[id(child)] if id(child) in twins else TorchLayer(child, twins)
                self.add_sublayer(name, twin)
        self._mirrored = self._own_members()

    def _own_members(self) -> dict[str, Any]:
        return {**self._parameters, **self._buffers, **self._sub_layers}

    def _parameter_on(self, data: torch.Tensor, is_bias: bool) -> Parameter:
        name = names.generate(f"{self.full_name()}.{'b' if is_bias else 'w'}")
        parameter = Parameter(from_torch(data), name=name, trainable=False)
        set_data(parameter, data)
        return parameter

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_recording()
        wrappers = [x for x in self.sublayers(include_self=True) if isinstance(x, TorchLayer)]
        for each in wrappers:
            each._refuse_replacements()
        args, kwargs = all_to_torch((args, kwargs))
        if active_policy.get() is not None:
            args, kwargs = self._in_own_dtype((args, kwargs))
        has_halves = any(each.dtype in HALF_TYPES for each in self._wrapped.parameters())
        with GuardedHalves() if has_halves else nullcontext():
            result = self._wrapped(*args, **kwargs)
        for each in wrappers:
            each._follow_buffers()
        return all_from_torch(result)

    def _in_own_dtype(self, inputs: Any) -> Any:
        weight = next((p for p in self._wrapped.parameters() if p.is_floating_point()), None)
        if weight is None:
            return inputs
        return map_leaves(
            torch.Tensor, lambda x: x.to(weight.dtype) if x.is_floating_point() else x, inputs
        )

    def _follow_buffers(self) -> None:
        """A module may assign a new tensor to a buffer, and not write into the old."""
        _, buffers, transient, _ = members_of(self._wrapped)
        for name, data in buffers.items():
            if getattr(self._buffers.get(name), "_data", None) is not data:
                self.register_buffer(name, all_from_torch(data), name not in transient)
                self._mirrored[name] = self._buffers[name]

    def extra_repr(self) -> str:
        return type(self._wrapped).__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_layer, (self._wrapped,)


class OarlockModule(_Mirror, torch.nn.Module):
    """What `as_module` returns."""

    _wrapped: Layer

    def __init__(self, layer: Layer, twins: _Twins) -> None:
        super().__init__()
        self._wrapped, twins[id(layer)] = layer, self
        for name, parameter in layer._parameters.items():
            if parameter is not None:
                # A new `torch.nn.Parameter` would be another leaf, with a gradient of its own.
                data: Any = unwrap(parameter)
                data.__class__ = torch.nn.Parameter
                self.register_parameter(name, data)
        *_, children = members_of(self)
        for name, child in layer._sub_layers.items():
            if child is not None:
                twin = twins[id(child)] if id(child) in twins else OarlockModule(child, twins)
                children[name] = twin  # `add_module` refuses some names that a sublayer may have.
        self._mirrored = self._own_members()
        self._follow_buffers()

    def _own_members(self) -> dict[str, Any]:
        parameters, buffers, _, children = members_of(self)
        return parameters | buffers | children

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        wrappers = [x for x in self.modules() if isinstance(x, OarlockModule)]
        for each in wrappers:
            each._refuse_replacements()
        args, kwargs = all_from_torch((args, kwargs))
        result = self._wrapped(*args, **kwargs)
        for each in wrappers:
            each._follow_buffers()
        return all_to_torch(result)

    def _follow_buffers(self) -> None:
        layer = self._wrapped
        for name, buffer in layer._buffers.items():
            is_kept = name not in layer._non_persistable_buffer_names_set
            self._mirrored[name] = data = all_to_torch(buffer)
            self.register_buffer(name, data, is_kept)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """`to`, `half` and the like replace a module's buffers, so the layer takes the new ones."""
        super()._apply(fn, recurse)
        for name, data in self.named_buffers(recurse=False, remove_duplicate=False):
            self._mirrored[name] = data
            set_data(self._wrapped._buffers[name], data)
        for parameter in self._wrapped._parameters.values():
            if parameter is not None:
                replace_data(parameter, unwrap(parameter))
        return self

    def extra_repr(self) -> str:
        return type(self._wrapped).__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_module, (self._wrapped,)


def _refuse_recording() -> None:
    active_mode().frozen("running a PyTorch module")
    if active_mode().is_recording:
        raise NotImplementedError("a static graph cannot hold a PyTorch module")
