"""Layers that hold other layers, or parameters, by position or by key."""

from __future__ import annotations

import itertools
import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from oarlock.core.errors import warn
from oarlock.core.keywords import with_other_spellings
from oarlock.core.parameter import Parameter
from oarlock.nn.layer import Layer


def _key_at(members: Mapping[str, Any], index: int) -> str:
    if not -len(members) <= operator.index(index) < len(members):
        raise IndexError(f"index {index} is out of range for a container of {len(members)}")
    return list(members)[index]


def _checked_layers(layers: Iterable[Any]) -> list[Any]:
    layers = list(layers)
    for layer in layers:
        if not isinstance(layer, Layer | None):
            raise TypeError(f"expected a Layer, got {type(layer).__name__}")
    return layers


class _LayerSequence(Layer):
    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def _key(self, index: int | str) -> str:
        return index if isinstance(index, str) else _key_at(self._sub_layers, index)

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.add_sublayer(self._key(index), layer)

    def _number(self, layers: Iterable[Layer]) -> None:
        self._sub_layers.replace((str(position), each) for position, each in enumerate(layers))

    def append(self, sublayer: Layer) -> Self:
        """Adds a layer at the end, named by the first free number from its position on."""
        names = map(str, itertools.count(len(self)))
        self.add_sublayer(next(name for name in names if name not in self._sub_layers), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Appends each layer, or none if one of them is refused."""
        for layer in _checked_layers(sublayers):
            self.append(layer)
        return self

    def insert(self, index: int, sublayer: Layer) -> Self:
        """Puts a layer before `index`. Layers that are named by position are renumbered."""
        if not -len(self) <= operator.index(index) <= len(self):
            raise IndexError(f"cannot insert at {index} in a container of {len(self)}")
        *members, added = self.append(sublayer)._sub_layers.items()
        members.insert(index, added)
        if all(name.isdigit() for name, _ in members):
            self._number(layer for _, layer in members)
        else:
            self._sub_layers.replace(members)
        return self


class Sequential(_LayerSequence):
    """Calls its layers in order. Give it layers, `(name, layer)` pairs or one dict.

    >>> model = paddle.nn.Sequential(("hidden", paddle.nn.Linear(4, 8)), ("act", paddle.nn.ReLU()))
    >>> list(model.state_dict())
    ['hidden.weight', 'hidden.bias']
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        for position, entry in enumerate(layers):
            is_pair = isinstance(entry, tuple | list) and len(entry) == 2
            name, layer = entry if is_pair else (str(position), entry)
            if name in self._sub_layers:
                warn(f"two layers are named {name!r}, so as in Paddle the first is dropped")
            self.add_sublayer(name, layer)

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(*list(self)[index])
        return self._sub_layers[self._key(index)]

    def __delitem__(self, index: int | str) -> None:
        del self._sub_layers[self._key(index)]

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_LayerSequence):
    """A list of layers, registered under their positions.

    A Python list would hide their parameters from `parameters()` and `state_dict()`.
    """

    @with_other_spellings
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        if sublayers is not None:
            self.extend(sublayers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return LayerList(list(self)[index])
        return self._sub_layers[self._key(index)]

    def __delitem__(self, index: int | slice) -> None:
        layers = list(self)
        del layers[index]
        self._number(layers)

    def pop(self, key: int | slice) -> Any:
        """Removes and returns a layer or a slice. The rest are renumbered."""
        removed = self[key]
        del self[key]
        return removed

    def __add__(self, other: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *other])

    def __iadd__(self, other: Iterable[Layer]) -> Self:
        return self.extend(other)


class LayerDict(Layer):
    """An ordered dict of layers, registered under their keys."""

    @with_other_spellings
    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        if sublayers is not None:
            self.update(sublayers)

    def __getitem__(self, key: str) -> Any:
        return self._sub_layers[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._sub_layers[key]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sub_layers)

    def __contains__(self, key: object) -> bool:
        return key in self._sub_layers

    def keys(self) -> KeysView[str]:
        return self._sub_layers.keys()

    def values(self) -> ValuesView[Any]:
        return self._sub_layers.values()

    def items(self) -> ItemsView[str, Any]:
        return self._sub_layers.items()

    def pop(self, key: str) -> Any:
        return self._sub_layers.pop(key)

    def clear(self) -> None:
        self._sub_layers.clear()

    def update(self, sublayers: Any) -> None:
        """Adds the layers of a mapping, or of `(key, layer)` pairs."""
        sublayers = dict(sublayers)
        _checked_layers(sublayers.values())
        for key, layer in sublayers.items():
            self[key] = layer


class ParameterList(Layer):
    """A list of parameters, registered under their positions."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, index: int) -> Parameter:
        return self._parameters[_key_at(self._parameters, index)]

    def __setitem__(self, index: int, parameter: Parameter) -> None:
        self.add_parameter(_key_at(self._parameters, index), parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def append(self, parameter: Parameter) -> Self:
        self.add_parameter(str(len(self)), parameter)
        return self


class ParameterDict(Layer):
    """An ordered dict of parameters, registered under their keys."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Parameter:
        return self._parameters[key]

    def __setitem__(self, key: str, parameter: Parameter) -> None:
        self.add_parameter(key, parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def update(self, parameters: Any) -> None:
        """Adds the parameters of a mapping, or of `(key, parameter)` pairs."""
        if isinstance(parameters, ParameterDict):
            parameters = parameters._parameters
        for key, parameter in dict(parameters).items():
            self[key] = parameter
