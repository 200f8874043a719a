"""What every optimizer shares: its groups, the gradients that a step takes, and its state dict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from oarlock import ops
from oarlock.core.access import master_of, piece_of
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.interrupts import Uninterrupted
from oarlock.core.parameter import reducers_of
from oarlock.core.sizes import could_match
from oarlock.core.spread import await_backward
from oarlock.core.tensor import Tensor
from oarlock.nn.clip import ClipGradBase
from oarlock.nn.lazy import initialize_together
from oarlock.ops.collectives import REDUCERS
from oarlock.optimizer.batches import Batch, can_fuse, clipped, merged, usable
from oarlock.optimizer.checks import finite
from oarlock.optimizer.group_views import GroupView, GroupViews
from oarlock.optimizer.groups import Group, Parameters, check_each_once, read_groups
from oarlock.optimizer.hooks import Hooks
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.masters import HALVES
from oarlock.optimizer.memory import MemoryReport, memory_report
from oarlock.optimizer.planning import Planner
from oarlock.optimizer.state import State
from oarlock.optimizer.state_dicts import load_state, own_entries, write_state
from oarlock.optimizer.storage import checked_masters


class Optimizer(Planner, Hooks):
    """The base of the optimizers. A step clips, then regularises, then updates.

    `parameters` may be a list of groups: dicts with `params`, and any of `learning_rate` (a
    multiplier of the optimizer's), `weight_decay`, `grad_clip` and the rule's own options.

    `master_weights` says what stands behind each half weight: a `'float32'` copy, an 8-bit
    `'residual'`, or nothing but `'stochastic'` rounding. By default it is a float32 copy if
    `decorate` or `multi_precision` asks for one.
    """

    # For `jit`, which records again when any other attribute changes.
    _CACHES, _READ_EACH_RUN = ("_state", "_rate_cache", "_positions"), ("_learning_rate",)
    _can_be_sharded = True
    _grad_clip: Any
    _weight_decay: Any

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        Hooks.__init__(self)
        self._storage = replace(self._storage, master_weights=checked_masters(master_weights))
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = finite("learning_rate", learning_rate)
        self._learning_rate = learning_rate
        self._set_options(weight_decay=weight_decay, grad_clip=grad_clip)
        self._groups: list[Group] = []
        self._positions = {}
        # A static graph lists its own parameters, and is asked for them by `minimize`.
        if parameters is not None or active_mode().all_parameters() is None:
            self._take(parameters)
        self._state = State()
        # Set by `distributed.sharding`. It takes over the second pass, and the state dicts.
        self._shards: Any = None
        self._rate_cache = None

    def _take(self, parameters: Parameters | None) -> None:
        groups = read_groups(parameters, self._checks, self._groups)
        for group in groups:
            self._storage.moments_for(None, self._is_lazy(group))  # To refuse early.
        self._groups = groups
        self._positions = {each: index for index, each in enumerate(self._parameter_list)}
        initialize_together(self._parameter_list)
        # Float32 masters that are not wanted would add to the first step's peak.
        for each in self._parameter_list:
            if (
                self._storage.master_weights
                and each.dtype in HALVES
                and master_of(each) is not None
            ):
                self._settle_master(each)

    @property
    def _parameter_list(self) -> tuple[Tensor, ...]:
        """Paddle code reads this. It is read-only, as a change to it would have no effect."""
        return tuple(each for group in self._groups for each in group.parameters)

    @property
    def _param_groups(self) -> list[Any]:
        """As in Paddle: a dict for each group, or the parameters if they came as a plain list."""
        if self._groups and self._groups[0].entries is None:
            return self._groups[0].parameters
        names = [each for each in self._checks if each != "learning_rate"]
        defaults = {name: getattr(self, f"_{name}") for name in names}
        views = [GroupView(each, defaults, self._checks) for each in self._groups]
        return GroupViews(views, self._add_param_group)

    def _add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self._shards is not None:
            raise RuntimeError("add every parameter group before the optimizer is sharded")
        self._take([param_group])

    @property
    def regularization(self) -> Any:
        """The `weight_decay` that the optimizer was given."""
        return self._weight_decay

    @regularization.setter
    def regularization(self, value: Any) -> None:
        self._set_options(weight_decay=value)

    # The step

    def step(self) -> None:
        """Updates every trainable parameter that has a gradient."""
        self._update(self._batches())

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Zeroes the gradients. Without `set_to_zero`, unused parameters then stop moving."""
        for group in self._groups:
            for parameter in group.parameters:
                parameter.clear_gradient(set_to_zero)

    def clear_gradients(self) -> None:
        """An older name for `clear_grad`."""
        self.clear_grad()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad` in PyTorch's spelling, whose default drops the gradients."""
        self.clear_grad(not set_to_none)

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> list[tuple[Tensor, Tensor]]:
        """The (parameter, gradient) pairs for a step on `loss`.

        In a static graph this records the backward pass. Eagerly, as in Paddle, it only collects
        what an earlier `loss.backward()` left.
        """
        if not isinstance(loss, Tensor):
            raise TypeError(f"loss must be a Tensor, got {type(loss).__name__}")
        mode, left_out = active_mode(), list(no_grad_set or ())
        with mode.resuming(loss, startup_program):
            if not self._groups:
                self._take(mode.all_parameters())
            chosen: Sequence[Tensor] = (
                self._parameter_list if parameters is None else self._find(parameters)
            )
            frozen = {id(each) for each in self._find(left_out, strict=False)}
            chosen = [each for each in chosen if not each.stop_gradient and id(each) not in frozen]
            blocked = [each for each in left_out if isinstance(each, Tensor)]
            return usable(chosen, mode.gradients(loss, chosen, blocked))

    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """A step with these gradients in place of the parameters' own: at most one for each."""
        pairs = self._checked_pairs(params_grads)
        if not pairs:
            return []
        with active_mode().resuming(pairs[0][1]) as recorded:
            self._update(self._batches(pairs))
        return recorded

    def _checked_pairs(
        self, params_grads: Iterable[tuple[Tensor, Tensor | None]]
    ) -> list[tuple[Tensor, Tensor]]:
        pairs = [(parameter, grad) for parameter, grad in params_grads if grad is not None]
        given: dict[int, Tensor] = {}
        for parameter, grad in pairs:
            if given.setdefault(id(parameter), grad) is not grad:
                raise ValueError(f"{parameter.name} is given two gradients: add them up first")
            own = parameter if (piece := piece_of(parameter)) is None else piece.part
            if not could_match(grad.shape, own.shape):
                raise ValueError(
                    f"{parameter.name} has shape {list(own.shape)}, "
                    f"but its gradient has shape {list(grad.shape)}"
                )
        if not self._groups:
            self._take([parameter for parameter, _ in pairs])
        self._find([parameter for parameter, _ in pairs])
        return pairs

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`backward`, then `apply_gradients`. Returns the recorded ops, if any, and the pairs."""
        pairs = self.backward(loss, startup_program, parameters, no_grad_set)
        with active_mode().resuming(loss, startup_program):
            return self.apply_gradients(pairs), pairs

    def _find(self, wanted: Iterable[Tensor | str], strict: bool = True) -> list[Tensor]:
        """This optimizer's parameters, given as themselves or by name. Each comes once."""
        own: dict[int | str, Tensor] = {id(each): each for each in self._parameter_list}
        own |= {each.name: each for each in self._parameter_list}
        found: dict[int, Tensor] = {}
        for each in wanted:
            parameter = own.get(each if isinstance(each, str) else id(each))
            if parameter is not None:
                found[id(parameter)] = parameter
            elif strict:
                name = each if isinstance(each, str) else each.name
                raise ValueError(f"{name} is not one of this optimizer's parameters")
        return list(found.values())

    def _batches(self, pairs: Sequence[tuple[Tensor, Tensor]] | None = None) -> list[Batch]:
        """The given gradients by group, or else the parameters' own."""
        if self._shards is not None:
            await_backward(self._parameter_list, "the optimizer's step")
        check_each_once(self._groups)  # Paddle code edits their lists.
        given = None if pairs is None else {id(parameter): grad for parameter, grad in pairs}
        batches = []
        for group in self._groups:
            if given is None:
                trained = [each for each in group.parameters if not each.stop_gradient]
                members = usable(trained, [each.grad for each in trained])
            else:
                members = [(p, merged(given[id(p)])) for p in group.parameters if id(p) in given]
            if members:
                parameters, grads = zip(*members, strict=True)
                batches.append(Batch(group, parameters, grads, self._option(group, "grad_clip")))
        return batches

    def _update(
        self,
        batches: Sequence[Batch],
        norms: Sequence[Tensor] | None = None,
        inverse_scale: Tensor | None = None,
        skip: Tensor | None = None,
    ) -> None:
        """Both passes. A scaler, which has made the first, gives each batch's `norms`.

        `inverse_scale` is only for batches that `can_fuse`.
        """
        if REDUCERS and not active_mode().is_recording:
            for each in reducers_of(x for batch in batches for x in batch.parameters):
                each.note_step(self)
        with Uninterrupted(), casting(None):
            if self._is_hooked():
                self._hooked_update(batches, inverse_scale, skip)
                return
            if not can_fuse(batches):
                batches = clipped(batches)
            if self._shards is not None:
                self._shards.update(batches, norms, inverse_scale, skip)
                return
            # Everything that can fail comes before the first change to a weight.
            calls = [
                self._plan(batch, None if norms is None else norms[index], inverse_scale)
                for index, batch in enumerate(batches)
            ]
            for call in calls:
                self._run(call, skip)

    def _run(self, call: dict[str, Any], skip: Tensor | None) -> None:
        ops.optimizer_step_(**call, skip=skip)

    # State

    def memory_report(self) -> MemoryReport:
        """The bytes held now for weights, gradients, masters and moments: a dict that prints as a
        table. Cleared gradients hold none, so ask between `step` and `clear_grad`."""
        return memory_report(self._parameter_list, self._state)

    def state_dict(self) -> dict[str, Any]:
        """The live moments and master weights, and the scheduler's state, under Paddle's keys."""
        active_mode().frozen("saving an optimizer's state")
        state = write_state(self) if self._shards is None else self._shards.state_dict()
        state.update(own_entries(self))
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies in a state dict. If it does not fit, says why and changes nothing.

        State follows its layer, in whatever order the layers were built. It is converted to this
        optimizer's formats.
        """
        active_mode().frozen("loading an optimizer's state")
        if self._shards is not None:
            self._shards.set_state_dict(state_dict)
        elif self._is_hooked() or self._own_accumulators:
            self._set_hooked_state(state_dict)
        else:
            load_state(self, state_dict)

    load_state_dict = set_state_dict
