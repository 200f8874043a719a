"""`Layer`: a callable that owns parameters, buffers and other layers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from oarlock import ops
from oarlock.core import names
from oarlock.core.dispatch import active_mode, active_policy, casting
from oarlock.core.dtypes import DTypeLike, get_default_dtype
from oarlock.core.parameter import Parameter
from oarlock.core.places import PlaceLike
from oarlock.core.running_layer import LAYER_CALLS
from oarlock.core.tensor import Tensor
from oarlock.nn.conversion import ConversionMethods
from oarlock.nn.members import HookKey, HookRemoveHelper, Hooks, Members, add_hook
from oarlock.nn.module_methods import ModuleMethods
from oarlock.nn.parameters import AttrLike, InitializerLike, LayerHelper, new_parameter
from oarlock.nn.paths import LAYERS
from oarlock.nn.states import StateMethods

# Where each kind of member is kept, in order of precedence: a Parameter is also a Tensor.
_STORES = ("_parameters", "_sub_layers", "_buffers")
_WORD_BOUNDARY = re.compile(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])")


class Layer(StateMethods, ConversionMethods, ModuleMethods):
    """The base class of models and their parts. Subclasses define `forward`.

    Assigning a parameter, a layer or a tensor to an attribute registers it. A tensor becomes a
    buffer that `state_dict` leaves out; `register_buffer` makes one that it keeps.

    >>> class Scaled(paddle.nn.Layer):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.linear = paddle.nn.Linear(4, 2)
    ...         self.gain = self.create_parameter([2])
    ...     def forward(self, x):
    ...         return self.linear(x) * self.gain
    >>> list(Scaled().state_dict())
    ['gain', 'linear.weight', 'linear.bias']
    """

    _parameters: Members
    _sub_layers: Members
    _buffers: Members
    # The attributes that are computed from the layer whenever they are read.
    _derived: Mapping[str, Callable[[Layer], Tensor]] = {}
    _helper = LayerHelper()
    # Model libraries turn this off to have `amp.decorate` leave a layer in float32.
    _cast_to_low_precision = True
    _precision_plan: Any = None  # `amp.decorate(plan=)` sets it.

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        vars(self).update({store: Members(self) for store in _STORES})
        LAYERS[id(self)] = self
        self.training = True
        self._dtype = dtype
        self._full_name = names.generate(
            name_scope or _WORD_BOUNDARY.sub("_", type(self).__name__).lower()
        )
        self._non_persistable_buffer_names_set = set()
        self._forward_pre_hooks: Hooks = {}
        self._forward_post_hooks: Hooks = {}
        self._state_dict_hooks = {}

    def full_name(self) -> str:
        """A name such as `linear_0`, which the names of the layer's parameters start with."""
        return self._full_name

    # Calling

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, /, *inputs: Any, **kwargs: Any) -> Any:
        if self._precision_plan is not None:
            with casting(self._precision_plan.policy_for(self, active_policy.get())):
                return self._call_with_hooks(inputs, kwargs)
        if self._forward_pre_hooks or self._forward_post_hooks:
            return self._call_with_hooks(inputs, kwargs)
        return active_mode().callee(self.forward)(*inputs, **kwargs)

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        callee = active_mode().callee

        def after(key: HookKey, hook: Callable[..., Any], outputs: Any) -> Any:
            result = callee(hook)(self, inputs, *([kwargs] if key.with_kwargs else []), outputs)
            return outputs if result is None else result

        try:
            for key, hook in list(self._forward_pre_hooks.items()):
                if key.with_kwargs:
                    inputs, kwargs = callee(hook)(self, inputs, kwargs) or (inputs, kwargs)
                elif (result := callee(hook)(self, inputs)) is not None:
                    inputs = result if isinstance(result, tuple) else (result,)
            outputs = callee(self.forward)(*inputs, **kwargs)
        except Exception:
            for key, hook in list(self._forward_post_hooks.items()):
                if key.always_call:
                    after(key, hook, None)
            raise
        for key, hook in list(self._forward_post_hooks.items()):
            outputs = after(key, hook, outputs)
        return outputs

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookRemoveHelper:
        """Calls `hook(layer, inputs)` before `forward`. What it returns replaces the inputs.

        `with_kwargs` makes that `hook(layer, inputs, kwargs)`, which returns both or None.
        """
        return add_hook(self._forward_pre_hooks, HookKey(with_kwargs), hook, prepend)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookRemoveHelper:
        """Calls `hook(layer, inputs, outputs)` after `forward`. It may return new outputs.

        `with_kwargs` passes the keywords before `outputs`. `always_call` also calls the hook,
        with None for `outputs`, when `forward` raises.
        """
        return add_hook(self._forward_post_hooks, HookKey(with_kwargs, always_call), hook, prepend)

    register_forward_hook = register_forward_post_hook

    def train(self, mode: bool = True) -> Self:
        """Sets `training`, which dropout and batch norm read, here and in every sublayer."""
        if not isinstance(mode, bool):
            raise TypeError(f"mode must be True or False, got {mode!r}")
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Turns `training` off, here and in every sublayer."""
        return Layer.train(self, False)

    # Adding and removing members

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: InitializerLike | None = None,
        device: PlaceLike | None = None,
    ) -> Any:
        """A new parameter, or None if `attr` is False. Assign it to an attribute to register it."""
        return new_parameter(
            self._full_name, shape, attr, dtype, is_bias, default_initializer, device
        )

    def create_tensor(
        self,
        name: str | None = None,
        persistable: bool | None = None,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """An empty tensor that is named after this layer."""
        tensor = ops.zeros([0], dtype or get_default_dtype())
        stem = f"{self._full_name}.{name or '_generated_var'}"
        tensor.name, tensor.persistable = stem if name else names.generate(stem), bool(persistable)
        return tensor

    create_variable = create_tensor

    def add_parameter(self, name: str, parameter: Parameter | None) -> Any:
        """Registers a parameter under `name`, and returns it."""
        self._add("_parameters", name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Layer | None) -> Any:
        """Registers a layer under `name`, and returns it."""
        self._add("_sub_layers", name, sublayer)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Registers a tensor that is not trained. `state_dict` holds it if it is persistable."""
        if isinstance(tensor, Tensor):
            tensor = active_mode().state(tensor)
        self._add("_buffers", name, tensor)
        if persistable:
            self._non_persistable_buffer_names_set.discard(name)
        else:
            self._non_persistable_buffer_names_set.add(name)

    def _add(self, store: str, name: str, member: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, got {name!r}")
        if store != "_sub_layers" and (not name or "." in name):
            raise KeyError(f"{name!r} cannot name a member: it is empty or holds a dot")
        _check_kind(store, name, member)
        members, holder = getattr(self, store), self._store_holding(name)
        # As in Paddle, a sublayer may share its name with an ordinary attribute, which stays.
        is_ordinary = not holder and vars(self).get(name) is not None
        may_share = store == "_sub_layers" and name != "training"
        if holder not in (None, store) or (is_ordinary and not may_share):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        if not is_ordinary:
            vars(self).pop(name, None)
        members[name] = member

    def _store_holding(self, name: str) -> str | None:
        return next((store for store in _STORES if name in vars(self).get(store, ())), None)

    def __setattr__(self, name: str, value: Any) -> None:
        store, holder = _store_for(value), self._store_holding(name)
        if name in _STORES:
            getattr(self, name).replace(value)
        elif name in self._derived:
            raise AttributeError(f"{name!r} is computed from other parameters: set those instead")
        elif not (store or holder) or isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif holder and (store is None or _STORES.index(holder) <= _STORES.index(store)):
            _check_kind(holder, name, value)
            getattr(self, holder)[name] = value
        elif store:
            members = getattr(self, store)
            if holder or name in vars(self):
                delattr(self, name)
            members[name] = value
            if store == "_buffers":
                self._non_persistable_buffer_names_set.add(name)

    def __delattr__(self, name: str) -> None:
        if holder := self._store_holding(name):
            del getattr(self, holder)[name]
            self._non_persistable_buffer_names_set.discard(name)
        else:
            object.__delattr__(self, name)

    def __getattr__(self, name: str) -> Any:
        # Members are found before this is reached, unless a subclass calls it itself.
        if holder := self._store_holding(name):
            return getattr(self, holder)[name]
        if name in self._derived:
            return self._derived[name](self)
        if name in (*_STORES, "_full_name", "_forward_pre_hooks"):
            raise AttributeError(f"{type(self).__name__} must call super().__init__() first")
        # Raises the usual error, or repeats the one that a property raised.
        return object.__getattribute__(self, name)

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The direct sublayers with their names, a shared one once."""
        return _distinct(self._sub_layers.items())

    def children(self) -> Iterator[Layer]:
        """The direct sublayers, a shared one once."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """Every layer below this one with its dotted path, parents first."""
        seen = set() if layers_set is None else layers_set
        if self in seen:
            return
        if remove_duplicate:
            seen.add(self)
        if include_self:
            yield prefix, self
        for name, layer in self._sub_layers.items():
            if layer is not None:
                yield from layer.named_sublayers(_path(prefix, name), True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """Every layer below this one, parents first, and a shared one once."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Every parameter, trainable or not, with its dotted path."""
        return self._named("_parameters", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Every parameter, trainable or not, and a shared one once."""
        return [each for _, each in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Every buffer, persistable or not, with its dotted path."""
        return self._named("_buffers", prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """Every buffer, persistable or not, and a shared one once."""
        return [each for _, each in self.named_buffers(include_sublayers=include_sublayers)]

    def _named(self, store: str, prefix: str, deep: bool, once: bool) -> Iterator[tuple[str, Any]]:
        layers = self.named_sublayers(prefix, True, None, once) if deep else [(prefix, self)]
        members = (
            (_path(path, name), member)
            for path, layer in layers
            for name, member in getattr(layer, store).items()
            if member is not None
        )
        return _distinct(members) if once else members

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Calls `fn` on every sublayer and then on this layer, children before parents."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Zeroes every parameter's gradient or, without `set_to_zero`, drops it."""
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    # Printing and copying

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the parentheses."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if len(lines) <= 1 and not self._sub_layers:
            return f"{type(self).__name__}({''.join(lines)})"
        for name, layer in self._sub_layers.items():
            lines += f"({name}): {layer!r}".splitlines()
        return "\n  ".join([f"{type(self).__name__}(", *lines]) + "\n)"

    def __getstate__(self) -> dict[str, Any]:
        mirrored = set().union(*(getattr(self, store)._mirrored for store in _STORES))
        return {name: value for name, value in vars(self).items() if name not in mirrored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, **{store: Members(self) for store in _STORES})
        for store in _STORES:
            getattr(self, store).update(state[store])
        LAYERS[id(self)] = self


LAYER_CALLS.add(Layer.__call__.__code__)


def _store_for(value: object) -> str | None:
    kinds = zip(_STORES, (Parameter, Layer, Tensor), strict=True)
    return next((store for store, kind in kinds if isinstance(value, kind)), None)


def _check_kind(store: str, name: str, value: object) -> None:
    if value is not None and _store_for(value) != store:
        kind = ("Parameter", "Layer", "plain Tensor")[_STORES.index(store)]
        raise TypeError(f"{name!r} must be a {kind} or None, got {type(value).__name__}")


def _path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(members: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = {id(None)}
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
