"""Paddle's private interface to an optimizer, which trainers read and subclasses override.

A subclass that defines `_append_optimize_op` is called for each parameter, in place of the one
fused pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from oarlock import ops
from oarlock.autograd import no_grad
from oarlock.checkpoint.sharded_weights import (
    ShardedWeight,
    create_sharded_weight_with_new_local,
    make_replicated_sharded_weight,
    with_rows,
)
from oarlock.core.access import master_of, set_master
from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import DTypeLike, as_dtype
from oarlock.core.tensor import Tensor
from oarlock.ir import Program
from oarlock.optimizer.batches import Batch, clipped, unscaled
from oarlock.optimizer.groups import Group
from oarlock.optimizer.masters import HALVES, format_of, master_name
from oarlock.optimizer.state import key_stem
from oarlock.optimizer.state_dicts import load_state

if TYPE_CHECKING:
    from oarlock.optimizer.optimizer import Optimizer

_Pair = tuple[Tensor, Tensor]


class _Masters(MutableMapping[str, Tensor]):
    """The live float32 masters, by their parameters' names."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = {each.name: each for each in parameters}

    def __getitem__(self, name: str) -> Tensor:
        master = master_of(self._parameters[name])
        if master is None or format_of(master) != "float32":
            raise KeyError(name)
        return master

    def __setitem__(self, name: str, master: Tensor) -> None:
        set_master(self._parameters[name], master)

    def __delitem__(self, name: str) -> None:
        set_master(self._parameters[name], None)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._parameters if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Hooks:
    """The part of `Optimizer` that has Paddle's private names."""

    _moment1_acc_str, _moment2_acc_str, _moment2_acc_max_str = "moment1", "moment2", "moment2_max"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"
    _moment_acc_str, _velocity_acc_str, _inf_norm_acc_str = "moment", "velocity", "inf_norm"

    def __init__(self) -> None:
        # What a subclass added, by its name and then by its parameter's or master's.
        self._own_accumulators: dict[str, dict[str, Tensor]] = {}
        # Paddle's subclasses keep notes in these.
        self._already_create_accumulator: set[str] = set()
        self._params_name: set[str] = set()
        self._auxiliary_vars: dict[str, Any] = {}

    @property
    def _whole(self) -> Optimizer:
        return cast("Optimizer", self)

    def _group_of(self, parameter: Tensor) -> Group:
        for group in self._whole._groups:
            if any(each is parameter for each in group.parameters):
                return group
        raise ValueError(f"{parameter.name} is not one of this optimizer's parameters")

    def _holders(self, parameters: Iterable[Tensor]) -> dict[Tensor, Tensor]:
        """What each one's state is kept for. A sharded optimizer has only some rows, or none."""
        shards = self._whole._shards
        return {x: x for x in parameters} if shards is None else shards.holders(list(parameters))

    # Trainers look for these on a sharded optimizer. Its gradients need no telling.
    use_main_grad = False

    def _set_broadcast_overlap(self, *arguments: Any) -> None:
        """Does nothing: a step ends with the weights in place."""

    # State

    @property
    def _master_weights(self) -> MutableMapping[str, Tensor]:
        return _Masters(self._holders(self._whole._parameter_list).values())

    @property
    def _accumulators(self) -> dict[str, dict[str, Tensor]]:
        """The live state, by its name and then by its parameter's or master's."""
        found: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for state in self._whole._state:
            for name, tensor in state.by_name().items():
                found[name][key_stem(state.parameter)] = tensor
        return found | self._own_accumulators

    def _add_accumulator(
        self,
        name: str,
        param: Tensor,
        dtype: DTypeLike | None = None,
        fill_value: float = 0.0,
        shape: Sequence[int] | None = None,
        type: Any = None,
        device: str | None = None,
    ) -> Tensor:
        """Makes state for a parameter or its master, unless it has some of that name."""
        own = self._own_accumulators.setdefault(name, {})
        if param.name not in own:
            sizes = param.shape if shape is None else shape
            with active_mode().setup(param):
                values = ops.full(sizes, fill_value, dtype or param.dtype, device=param.place)
                own[param.name] = active_mode().state(values, f"{param.name}_{name}_0")
        return own[param.name]

    def _get_accumulator(self, name: str, param: Tensor) -> Tensor:
        state = self._whole._state.find(param)
        found = self._own_accumulators.get(name, {}).get(param.name)
        if found is None and state is not None:
            found = state.by_name().get(name)
        if found is None and (found := self._accumulators[name].get(param.name)) is None:
            raise ValueError(f"{param.name} has no accumulator named {name!r}")
        return found

    def _get_accumulator_master(self, name: str, param: Tensor) -> Tensor:
        master = master_of(param)
        is_masters = master is not None and master.name in self._own_accumulators.get(name, {})
        return self._get_accumulator(name, master if is_masters else param)

    def _create_accumulators(self, block: Any, parameters: Iterable[Tensor]) -> None:
        """Makes the state that the first step would."""
        for parameter, each in self._holders(parameters).items():
            self._whole._settle_master(each)
            if add := getattr(self, "_add_moments_pows", None):
                add(each if master_of(each) is None else self._create_master_weight(each))
            elif self._whole._has_rule():
                self._whole._state_of(self._group_of(parameter), each)

    def _create_master_weight(self, param: Tensor) -> Tensor:
        self._whole._settle_master(param, makes_one=True)
        if (master := master_of(param)) is None or format_of(master) != "float32":
            raise ValueError(f"{param.name} cannot have a float32 master in this optimizer")
        master.name = self._gen_master_weight_var_name(param)  # A loaded one has none.
        return master

    def _gen_master_weight_var_name(self, param: Tensor) -> str:
        return master_name(param, "float32")

    def _is_dtype_fp16_or_bf16(self, dtype: DTypeLike) -> bool:
        return as_dtype(dtype) in HALVES

    def _set_auxiliary_var(self, key: str, val: Any) -> None:
        self._auxiliary_vars[key] = val

    def _get_auxiliary_var(self, key: str) -> Any:
        return self._auxiliary_vars.get(key)

    def sharded_state_dict(
        self, model_sharded_state_dict: Mapping[str, ShardedWeight]
    ) -> dict[str, ShardedWeight]:
        """The live state by its weights' keys: `<key>.moment1_0`, and `<key>.w_0` for masters."""
        whole, result = self._whole, {}
        if any(each.scales for each in whole._state):
            raise NotImplementedError("scaled state is saved by way of state_dict()")
        # A tied weight goes by the first of its keys.
        weights = {
            x.local_tensor.name: x for _, x in sorted(model_sharded_state_dict.items())[::-1]
        }
        accumulators, masters = self._accumulators, self._master_weights
        for parameter, holder in self._holders(whole._parameter_list).items():
            stems = (key_stem(holder), parameter.name)
            parts = {f"{x}_0": own[y] for x, own in accumulators.items() for y in stems if y in own}
            parts |= {"w_0": masters[parameter.name]} if parameter.name in masters else {}
            if parts and parameter.name not in weights:
                raise ValueError(f"{parameter.name} has state, but is not in the model's dict")
            for part, tensor in parts.items():
                weight = weights[parameter.name]
                if tuple(weight.local_shape) != tuple(holder.shape) and whole._shards is not None:
                    weight = with_rows(
                        weight, whole._shards.rows_of(parameter), whole._shards.group
                    )
                key = f"{weight.key}.{part}"
                result[key] = (
                    create_sharded_weight_with_new_local(key, tensor, weight)
                    if tensor.shape == holder.shape
                    else make_replicated_sharded_weight(key, tensor)
                )
        return result

    def _set_hooked_state(self, state_dict: Mapping[str, Any]) -> None:
        whole = self._whole
        if any(hasattr(each, "shape") for each in state_dict.values()):
            trained = [each for each in whole._parameter_list if not each.stop_gradient]
            self._create_accumulators(Program().global_block(), trained)
        load_state(whole, state_dict)

    # The step

    def _is_hooked(self) -> bool:
        hooks = ("_append_optimize_op", "_finish_update")
        return any(getattr(type(self), each) is not getattr(Hooks, each) for each in hooks)

    def _hooked_update(
        self, batches: Sequence[Batch], inverse_scale: Tensor | None, skip: Tensor | None
    ) -> None:
        if self._whole._shards is not None:
            raise NotImplementedError("an optimizer with its own update cannot be sharded")
        if skip is not None and skip:
            return
        block = Program().global_block()
        with no_grad():
            batches = batches if inverse_scale is None else unscaled(batches, inverse_scale)
            for batch in clipped(batches):
                pairs = list(self._regularised(batch))
                self._create_accumulators(block, list(batch.parameters))
                for pair in pairs:
                    self._append_optimize_op(block, pair)
                self._finish_update(block, pairs)

    def _regularised(self, batch: Batch) -> Iterator[_Pair]:
        settings = self._whole._settings(batch.group, batch.parameters, None)
        for parameter, grad, each in zip(batch.parameters, batch.grads, settings, strict=True):
            if each.l1 or each.l2:
                weight = self._master_weights.get(parameter.name, parameter).astype(grad.dtype)
                grad = grad + (each.l1 * weight.sign() + each.l2 * weight) / each.grad_multiplier
            yield parameter, grad

    def _append_optimize_op(self, block: Any, param_and_grad: _Pair) -> None:
        """Updates one parameter by the built-in rule. Its gradient is clipped and regularised."""
        (parameter, grad), whole = param_and_grad, self._whole
        call = whole._plan(Batch(self._group_of(parameter), [parameter], [grad], None), None, None)
        state = whole._state.find(parameter)
        if state and (shared := state.by_name().keys() & self._own_accumulators.keys()):
            raise NotImplementedError(f"the built-in update cannot use a subclass's {min(shared)}")
        call["settings"] = [each._replace(l1=0.0, l2=0.0) for each in call["settings"]]
        whole._run(call, None)

    def _finish_update(self, block: Any, parameters_and_grads: Sequence[_Pair]) -> None:
        """Called after a group's parameters are updated."""

    def _apply_optimize(
        self, loss: Any, startup_program: Any, params_grads: Any, param_group_idx: int = 0
    ) -> None:
        pairs = params_grads["params"] if isinstance(params_grads, Mapping) else params_grads
        self._whole.apply_gradients(pairs)

    def _global_learning_rate(self, program: Any = None) -> Tensor:
        return self._whole._rate(self._whole._parameter_list)

    def _create_param_lr(self, param_and_grad: _Pair) -> Tensor:
        parameter = param_and_grad[0]
        return self._whole._rate([parameter]) * self._group_of(parameter).rate_multiplier(parameter)
