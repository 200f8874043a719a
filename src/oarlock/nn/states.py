"""A layer's state dict: gathering it, and loading one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from oarlock.checkpoint.sharded_weights import ShardedWeight, build_sharded_state_dict, full_param
from oarlock.core.access import master_of, set_master
from oarlock.core.errors import warn
from oarlock.core.provenance import note_weights
from oarlock.core.sizes import could_match
from oarlock.core.spread import check_own_part, is_cut, mark_declared_cuts, place_of, spread_like
from oarlock.core.tensor import Tensor
from oarlock.nn.members import HookKey, HookRemoveHelper, Hooks, Members, add_hook
from oarlock.ops.conversion import checked_value

_NAMES_SHOWN = 8


class StateMethods:
    """A base of `Layer`, and of nothing else."""

    _parameters: Members
    _sub_layers: Members
    _buffers: Members
    _non_persistable_buffer_names_set: set[str]
    _state_dict_hooks: Hooks

    def register_state_dict_hook(self, hook: Callable[[Any], Any]) -> HookRemoveHelper:
        """Calls `hook(state)` when `state_dict` has gathered this layer's entries.

        The hook may edit `state`. It may also return a replacement, which counts only when this
        is the layer that was asked.
        """
        return add_hook(self._state_dict_hooks, HookKey(), hook)

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
        *,
        prefix: str = "",
    ) -> dict[str, Any]:
        """The live parameters and persistable buffers, by dotted path.

        A shared one appears under each of its paths. `keep_vars=False` detaches them. `prefix` is
        another name for `structured_name_prefix`.
        """
        prefix = prefix or structured_name_prefix
        return self._state_dict_impl(
            destination, include_sublayers, prefix, False, use_hook, keep_vars
        )

    def sharded_state_dict(self, structured_name_prefix: str = "") -> dict[str, ShardedWeight]:
        """The state, as `distributed.save_state_dict` saves it in Paddle's layout."""
        own = StateMethods._state_dict_impl(self, None, False, "", False, False, True)
        result = build_sharded_state_dict(own, prefix=structured_name_prefix)
        for name, layer in self._sub_layers.items():
            if layer is not None:
                result |= layer.sharded_state_dict(
                    structured_name_prefix=f"{structured_name_prefix}{name}."
                )
        return result

    def full(
        self, aoa_config: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> Iterator[tuple[str, Tensor]]:
        """Each tensor that the statements of `aoa_config` make of the state, by name."""
        return full_param(self.sharded_state_dict(), aoa_config, **kwargs)

    def to_static_state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Any]:
        """`state_dict`, with the buffers that are not persistable too."""
        return self._state_dict_impl(
            destination, include_sublayers, structured_name_prefix, True, use_hook, keep_vars
        )

    def _state_dict_impl(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        include_non_persistable_buffer: bool = False,
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Any]:
        state = OrderedDict() if destination is None else destination
        mark_declared_cuts(self._parameters.values())
        left_out = () if include_non_persistable_buffer else self._non_persistable_buffer_names_set
        buffers = [(name, each) for name, each in self._buffers.items() if name not in left_out]
        for name, tensor in (*self._parameters.items(), *buffers):
            if tensor is not None:
                state[structured_name_prefix + name] = tensor if keep_vars else _detached(tensor)
        options = (include_non_persistable_buffer, use_hook, keep_vars)
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                layer._state_dict_impl(state, True, f"{structured_name_prefix}{name}.", *options)
        for hook in list(self._state_dict_hooks.values()) if use_hook else ():
            if (replacement := hook(state)) is not None:
                state = replacement
        return state

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copies values into the layer, and returns the missing keys and the unexpected ones.

        Keys are dotted paths, or else the tensors' names. Floating values are converted to each
        tensor's dtype. A value of another shape, such as a pretrained model's old head, is skipped
        with a warning, and its key is in both lists. If a value is refused, nothing is changed.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"state_dict must be a dict, got {type(state_dict).__name__}")
        live = StateMethods.state_dict(self, use_hook=False)
        keys = {path: path if use_structured_name else each.name for path, each in live.items()}
        overwritten = {id(each) for each in live.values()}
        given = {path: state_dict[key] for path, key in keys.items() if key in state_dict}
        parts = own_parts(live, given)
        unfit, writes = misshapen(live, parts), []
        for path, tensor in live.items():
            if path not in given or path in unfit or given[path] is tensor:
                continue
            try:
                value = checked_value(tensor, parts[path])
            except (TypeError, ValueError) as error:
                raise type(error)(f"cannot load {path!r}: {error}") from None
            # One of our own tensors may be overwritten before its turn comes to be read.
            writes.append((tensor, Tensor(value) if id(value) in overwritten else value))

        if unfit:
            warn(f"these entries are skipped, and keep their values: {'; '.join(unfit.values())}")
        if missing := [path for path in live if path not in given]:
            more = ", ..." if len(missing) > _NAMES_SHOWN else ""
            warn(
                f"the state dict lacks {len(missing)} of {len(live)} entries, which keep their "
                f"values: {', '.join(missing[:_NAMES_SHOWN])}{more}"
            )
        note_weights((path, live[path], given[path]) for path in given if path not in unfit)
        for tensor, value in writes:
            tensor.set_value(value)
        used = {key for path, key in keys.items() if path not in unfit}
        unset = [path for path in live if path not in given or path in unfit]
        return unset, [key for key in state_dict if key not in used]

    set_dict = load_dict = set_state_dict


def misshapen(own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """A description of each given array or tensor whose shape is not that of our own."""
    return {
        key: f"{key!r} has shape {list(each.shape)}, but the value has {list(given[key].shape)}"
        for key, each in own.items()
        if hasattr(given.get(key), "shape") and not could_match(list(given[key].shape), each.shape)
    }


def own_parts(own: Mapping[str, Tensor], given: Mapping[str, Any]) -> dict[str, Any]:
    """What this rank takes of each given value that it has a tensor for."""
    return {key: _for_part(each, given[key]) for key, each in own.items() if key in given}


def _for_part(tensor: Tensor, value: Any) -> Any:
    """Of a value for the whole of a tensor that is cut among ranks, this rank's part."""
    if not is_cut(tensor):
        return value
    place, shape = place_of(tensor), tuple(getattr(value, "shape", ()))
    if shape == place.shape:
        return value[place.slices]
    check_own_part(tensor, value)
    return value


def _detached(tensor: Tensor) -> Tensor:
    """With its master, which the hook for `save_dtype` reads."""
    detached = tensor.detach()
    set_master(detached, master_of(tensor))
    spread_like(detached, tensor)
    return detached
