"""What the weight averages share: their state, and swapping it with the weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

from oarlock import ops
from oarlock.core import dtypes, names
from oarlock.core.access import master_of, read_contents
from oarlock.core.dispatch import active_mode, casting, running_in
from oarlock.core.mode import EAGER
from oarlock.core.provenance import forget_weights, mark_state, paths_in
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Value
from oarlock.ir.scope import global_scope
from oarlock.nn.paths import paths_of
from oarlock.ops.conversion import checked_value, host_tensor
from oarlock.optimizer.state_dicts.matching import owners_of
from oarlock.static.executor import Executor
from oarlock.static.mode import overwrite_in_scope

_UPDATES = "num_updates"


class WeightAverage:
    """An average over time of each floating parameter that has `do_model_average`."""

    # The tensors that are kept for each parameter, and the 0-D ones that all parameters share.
    _slot_names: ClassVar[Sequence[str]]
    _count_names: ClassVar[Sequence[str]] = ()
    _number_names: ClassVar[Sequence[str]] = ()
    _CACHES = ("_slots", "_shared", "_replaced")

    def __init__(self, parameters: Iterable[Tensor] | None) -> None:
        self._parameters = _listed(parameters)
        self._averaged = [
            each
            for each in self._parameters
            if each.dtype.is_floating_point and getattr(each, "do_model_average", True) is not False
        ]
        if not self._averaged:
            raise ValueError("there is no floating parameter with do_model_average to average")
        # Each weight and master that the last `apply` replaced, with a copy of what it held.
        self._replaced: list[tuple[Tensor, Tensor]] = []

    # What a subclass defines

    def _accumulate(self, weights: Iterable[tuple[Tensor, list[Tensor]]], **shared: Tensor) -> None:
        """Takes in each weight, given with its slots. `num_updates` already counts this update."""
        raise NotImplementedError

    def _mean(self, slots: list[Tensor], **shared: Tensor) -> Tensor:
        raise NotImplementedError

    # State is made on first use, when the model has reached its device and its dtype.

    @cached_property
    def _slots(self) -> list[list[Tensor]]:
        return [
            [
                _zeros(each, f"{each.name}_{slot}", each.shape, _wide_type([each]))
                for slot in self._slot_names
            ]
            for each in self._averaged
        ]

    @cached_property
    def _shared(self) -> dict[str, Tensor]:
        kinds = dict.fromkeys((_UPDATES, *self._count_names), dtypes.int64)
        kinds |= dict.fromkeys(self._number_names, _wide_type(self._averaged))
        first = self._averaged[0]
        return {name: _zeros(first, f"average_{name}", [], kind) for name, kind in kinds.items()}

    def _update(self) -> None:
        one = ops.ones([], dtypes.int64, device=self._averaged[0].place)
        # These are training ops, so a program's clone for testing leaves them out.
        with active_mode().resuming(one), casting(None):
            self._shared[_UPDATES].add_(one)
            weights = (
                (each.detach().astype(slots[0].dtype), slots)
                for each, slots in zip(self._averaged, self._slots, strict=True)
            )
            self._accumulate(weights, **self._shared)

    # Using the average

    @contextmanager
    def apply(self, executor: Executor | None = None, need_restore: bool = True) -> Iterator[None]:
        """Puts the averages in the parameters, until the block ends if `need_restore`.

        Before the first update, the parameters stay as they are. A static graph's parameters are
        changed in the global scope, so `executor` is not needed.
        """
        active_mode().frozen("applying an average")
        with running_in(EAGER), casting(None):
            shared = {name: _live(each) for name, each in self._shared.items()}
            held = [each for parameter in self._averaged for each in _weight_and_master(parameter)]
            replaced = self._replaced = [(each, Tensor(each)) for each in held]
            if shared[_UPDATES]:
                for parameter, slots in zip(self._averaged, self._slots, strict=True):
                    _overwrite(parameter, self._mean([*map(_live, slots)], **shared))
        try:
            yield
        finally:
            if need_restore:
                self._replaced = replaced
                self.restore()

    def restore(self, executor: Executor | None = None) -> None:
        """Undoes the last `apply`, bit for bit, unless that is done already."""
        active_mode().frozen("restoring weights")
        for tensor, earlier in self._replaced:
            EAGER.overwrite(_live(tensor), earlier)
        self._replaced = []

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """The live counters, and for each slot a dict of the live tensors by parameter name."""
        forget_weights(self._averaged)
        mark_state(state := self._live_state(), paths_of(self._averaged))
        return state

    def _live_state(self) -> dict[str, Any]:
        labels = [each.name for each in self._averaged]
        if repeated := [name for name in labels if labels.count(name) > 1]:
            raise ValueError(f"two parameters are named {repeated[0]}, so cannot be saved")
        return self._shared | {
            slot: dict(zip(labels, tensors, strict=True))
            for slot, tensors in zip(self._slot_names, zip(*self._slots, strict=True), strict=True)
        }

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies in a state dict. If it does not fit, says why and changes nothing.

        State finds its parameters as an optimizer's does.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"an average's state must be a dict, got {type(state_dict).__name__}")
        own = self._live_state()
        if state_dict.keys() != own.keys():
            raise ValueError(
                f"{type(self).__name__}'s state has the keys {list(own)}, not {list(state_dict)}"
            )
        pairs = [(tensor, state_dict[name]) for name, tensor in self._shared.items()]
        for slot in self._slot_names:
            pairs += _matched(slot, own[slot], state_dict[slot], self._averaged)
        checked = [(tensor, checked_value(tensor, host_tensor(value))) for tensor, value in pairs]
        for tensor, value in checked:
            tensor.set_value(value)

    load_state_dict = set_state_dict


def _listed(parameters: Iterable[Tensor] | None) -> list[Tensor]:
    """Each parameter once. A static graph lists its own."""
    parameters = active_mode().all_parameters() if parameters is None else parameters
    if parameters is None:
        raise ValueError("an average needs `parameters`, such as model.parameters()")
    if isinstance(parameters, Tensor | set | frozenset):
        raise TypeError(f"parameters must be a list of tensors, got a {type(parameters).__name__}")
    distinct = list({id(each): each for each in parameters}.values())
    for each in distinct:
        if not isinstance(each, Tensor):
            raise TypeError(f"parameters must hold tensors, got a {type(each).__name__}")
    return distinct


def _wide_type(parameters: Sequence[Tensor]) -> dtypes.dtype:
    """An average in half stops moving, as each update is under half of its last place."""
    is_double = any(each.dtype is dtypes.float64 for each in parameters)
    return dtypes.float64 if is_double else dtypes.float32


def _zeros(owner: Tensor, name: str, shape: Sequence[int], dtype: dtypes.dtype) -> Tensor:
    mode = active_mode()
    with mode.setup(owner):
        return mode.state(ops.zeros(shape, dtype, device=owner.place), names.generate(name))


def _matched(
    slot: str, own: dict[str, Tensor], saved: Any, parameters: Sequence[Tensor]
) -> Iterable[tuple[Tensor, Any]]:
    if not isinstance(saved, Mapping):
        raise TypeError(f"{slot} must be a dict by parameter name, got {type(saved).__name__}")
    if len(saved) != len(own):
        raise ValueError(f"{slot} is for {len(saved)} parameters, but {len(own)} are averaged")
    owners = owners_of(dict.fromkeys(saved), paths_in(saved), parameters, parameters)
    return [(own[owner.name], saved[name]) for name, owner in owners.items()]


# Between runs, a static graph's state is in the global scope.


def _live(tensor: Tensor) -> Tensor:
    """An eager tensor on the memory that holds `tensor`'s present values."""
    return wrap(read_contents(tensor).detach())


def _weight_and_master(parameter: Tensor) -> list[Tensor]:
    master = master_of(parameter)
    if master is None or (isinstance(master, Value) and not global_scope().find_var(master.name)):
        return [parameter]
    return [parameter, master]


def _overwrite(parameter: Tensor, mean: Tensor) -> None:
    """As `set_value` does, this gives a master what rounding the mean to half loses."""
    if isinstance(parameter, Value):
        overwrite_in_scope(parameter, mean)
    else:
        EAGER.overwrite(parameter, mean)
