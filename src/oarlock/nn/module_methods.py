"""The methods that Paddle's `Layer` took over from PyTorch's `Module`, in terms of its own."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.core.dtypes import DTypeLike
from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor
from oarlock.nn.states import misshapen, own_parts

if TYPE_CHECKING:
    from oarlock.nn.layer import Layer


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` did not load: the layer's keys, and the state dict's."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class ModuleMethods:
    """A base of `Layer`, and of nothing else. A `target` is a dotted path."""

    @property
    def _modules(self: Any) -> dict[str, Layer]:
        return self._sub_layers

    @_modules.setter
    def _modules(self: Any, layers: Mapping[str, Layer]) -> None:
        self._sub_layers = layers

    def modules(self: Any) -> Iterator[Layer]:
        """This layer and every one below it."""
        return (layer for _, layer in self.named_modules())

    def named_modules(
        self: Any, memo: set[Layer] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """This layer and every one below it, with their dotted paths."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def add_module(self: Any, name: str, module: Layer | None) -> None:
        """`add_sublayer`."""
        self.add_sublayer(name, module)

    register_module = add_module

    def register_parameter(self: Any, name: str, param: Parameter | None) -> None:
        """`add_parameter`."""
        self.add_parameter(name, param)

    def get_sublayer(self: Any, target: str) -> Layer:
        """The layer at a dotted path, or this one for ''. A missing one is an AttributeError."""
        child = functools.partial(_member, "_sub_layers")
        return functools.reduce(child, target.split(".") if target else (), self)

    def set_sublayer(self: Any, target: str, layer: Layer, strict: bool = False) -> None:
        """Puts `layer` at `target`. With `strict`, one must be there already."""
        if not target:
            raise ValueError("target must name a sublayer")
        path, _, name = target.rpartition(".")
        parent = self.get_sublayer(path)
        if strict or hasattr(parent, name):
            _member("_sub_layers", parent, name)
        parent.add_sublayer(name, layer)

    get_submodule, set_submodule = get_sublayer, set_sublayer

    def get_parameter(self: Any, target: str) -> Parameter:
        """The parameter at a dotted path. A missing one is an AttributeError."""
        path, _, name = target.rpartition(".")
        return _member("_parameters", self.get_sublayer(path), name)

    def get_buffer(self: Any, target: str) -> Tensor:
        """The buffer at a dotted path. A missing one is an AttributeError."""
        path, _, name = target.rpartition(".")
        return _member("_buffers", self.get_sublayer(path), name)

    def load_state_dict(
        self: Any, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """`set_state_dict`. With `strict`, a key or shape that differs changes nothing, and raises.

        As in Paddle, values are copied whatever `assign` says.
        """
        own = self._state_dict_impl(use_hook=False)
        missing = [key for key in own if key not in state_dict]
        unexpected = [key for key in state_dict if key not in own]
        if strict and (missing or unexpected):
            raise RuntimeError(
                f"the state dict does not fit {type(self).__name__}. "
                f"Missing key(s): {missing}. Unexpected key(s): {unexpected}"
            )
        if strict and (unfit := misshapen(own, own_parts(own, state_dict))):
            raise RuntimeError(f"the state dict does not fit: {'; '.join(unfit.values())}")
        return IncompatibleKeys(*self.set_state_dict(state_dict))

    def _get_name(self) -> str:
        return self.__class__.__name__

    def requires_grad_(self: Any, requires_grad: bool = True) -> Any:
        """Sets every parameter's `stop_gradient` to the opposite, and returns the layer."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    def zero_grad(self: Any, set_to_none: bool = True) -> None:
        """`clear_gradients`, except that by default it drops them."""
        self.clear_gradients(set_to_zero=not set_to_none)

    def type(self: Any, dst_type: DTypeLike) -> Any:
        """`astype`."""
        return self.astype(dst_type)


def _member(store: str, layer: Layer, name: str) -> Any:
    member = getattr(layer, store).get(name)
    if member is None:
        kind = store.replace("_", "").removesuffix("s")
        raise AttributeError(f"{layer.__class__.__name__} has no {kind} {name!r}")
    return member
