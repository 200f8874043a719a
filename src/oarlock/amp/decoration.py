"""`decorate`: prepares models and optimizers for O2."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from oarlock.amp.casting import checked_level, half_type
from oarlock.amp.mixed_optimizer import OptimizerWithMixedPrecision
from oarlock.amp.plans.applying import LayersPlan, bind_among, checked_plan
from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.core import dtypes
from oarlock.core.access import (
    has_wide_gradient,
    master_of,
    set_master,
    set_wants_master,
    set_wide_gradient,
)
from oarlock.core.dispatch import active_mode, casting, running_in
from oarlock.core.dtypes import DTypeLike
from oarlock.core.mode import EAGER
from oarlock.core.spread import spread_like
from oarlock.core.tensor import Tensor
from oarlock.nn import Layer, LayerNorm
from oarlock.nn.layers.norm import _BatchNormBase, _InstanceNormBase
from oarlock.nn.lazy import convert_when_ready
from oarlock.nn.masters import finest
from oarlock.ops.conversion import host_tensor
from oarlock.optimizer.masters import give_master

_STAY_IN_FLOAT32: dict[dtypes.dtype, tuple[type[Layer], ...]] = {
    dtypes.float16: (_BatchNormBase, LayerNorm, _InstanceNormBase),
    dtypes.bfloat16: (_BatchNormBase,),
}


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
    *,
    plan: PrecisionPlan | None = None,
) -> Any:
    """At O2, casts the models' weights to `dtype` in place. O1 needs no change to them.

    Buffers keep their dtype. Batch norms stay in float32, and under float16 so do layer and
    instance norms, and the norms inside fused attention and feed-forward. So does a layer in
    `excluded_layers`, with its sublayers, and the own weights of a class in it. So do the
    parameters of a `plan`, whose sites then apply whenever the model runs or is exported.

    Unless `master_weight` is False, each weight's float32 value is kept for the optimizer to
    update, in its `master_weights` format; pass False for inference, to free it. A gradient is half
    until a second is added to it, or with `master_grad` float32 from the start. `save_dtype` is the
    dtype of the floating tensors in `state_dict()`, which then takes weights from their masters.

    Returns `models`, or `(models, optimizers)`, each as it was given: one or a list. In a static
    graph an optimizer comes back inside an `OptimizerWithMixedPrecision`.
    """
    active_mode().frozen("decorating a model")
    is_static = active_mode().is_recording
    level = checked_level(level, ("O0", "OD", "O1", "O2") if is_static else ("O1", "O2"))
    half = dtypes.FROM_TORCH[half_type(dtype)]
    layers = _one_or_many(models, "models", "a Layer", lambda each: isinstance(each, Layer))
    trainers = _one_or_many(
        optimizers, "optimizers", "an Optimizer", lambda each: hasattr(each, "_batches")
    )
    excluded = _one_or_many(excluded_layers, "excluded_layers", "a Layer or its class", _is_layer)
    if models is None:
        raise ValueError("decorate needs at least one model")
    saved_as = None if save_dtype is None else _floating(save_dtype)
    fitted = [] if plan is None else bind_among(checked_plan(plan, level, half.torch_type), layers)
    kept = _kept_by(plan, fitted) if plan else set()

    if level == "O2":
        keeps_masters = master_weight is not False
        formats = [(each._positions, master_format(each, keeps_masters)) for each in trainers]
        default = "float32" if keeps_masters else "none"
        for tensor in tensors_to_cast(layers, excluded, half, kept):
            # A static graph's optimizer may not have been given its parameters yet.
            chosen = (format_ for own, format_ in formats if not own or tensor in own)
            masters = next(chosen, default)
            convert = functools.partial(narrow, half=half, masters=masters, master_grad=master_grad)
            with casting(None):
                convert_when_ready(tensor, half, convert)
        for optimizer in trainers:
            optimizer._multi_precision = keeps_masters
    if plan is not None:
        # Or a call that was not given the plan, an export among them, would overflow in silence.
        for model in fitted:
            for path, layer in model.named_sublayers(include_self=True):
                layer._precision_plan = LayersPlan(plan, path) if plan else None
    if saved_as is not None:
        for model in layers:
            _save_as(model, saved_as)
    if optimizers is None:
        return models
    if is_static:
        wrapped = [OptimizerWithMixedPrecision(each) for each in trainers]
        optimizers = wrapped if isinstance(optimizers, list | tuple) else wrapped[0]
    return models, optimizers


def _one_or_many(value: Any, name: str, kind: str, fits: Callable[[Any], bool]) -> list[Any]:
    items = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    for item in items:
        if not fits(item):
            raise TypeError(f"{name} must be {kind}, or a list of them, got {type(item).__name__}")
    return items


def _is_layer(value: Any) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), Layer)


def _floating(save_dtype: DTypeLike) -> dtypes.dtype:
    try:
        if (chosen := dtypes.as_dtype(save_dtype)).is_floating_point:
            return chosen
    except TypeError:
        pass
    raise ValueError(f"save_dtype must be a floating dtype, got {save_dtype!r}")


def _own_weights(layer: Layer) -> Iterator[Tensor]:
    for tensor in layer._parameters.values():
        if tensor is not None and tensor.is_floating_point():
            yield tensor


def _kept_by(plan: PrecisionPlan, models: list[Layer]) -> set[Tensor]:
    kept = set()
    for model in models:
        for path, tensor in plan._tensors_of(model).items():
            if tensor.dtype.torch_type in dtypes.HALF_TYPES:
                raise plan._misfit(f"it keeps {path} in float32, but that is half already")
            kept.add(tensor)
    return kept


def tensors_to_cast(
    models: list[Layer], excluded: list[Any], half: dtypes.dtype, spared: Iterable[Tensor] = ()
) -> list[Tensor]:
    """Each once. One that an excluded layer shares with another layer is excluded."""
    layers = [layer for model in models for layer in model.sublayers(include_self=True)]
    classes = (*_STAY_IN_FLOAT32[half], *(each for each in excluded if isinstance(each, type)))
    protected = [
        layer for layer in layers if isinstance(layer, classes) or not layer._cast_to_low_precision
    ]
    for instance in (each for each in excluded if isinstance(each, Layer)):
        protected += instance.sublayers(include_self=True)
    kept = {id(tensor) for layer in protected for tensor in _own_weights(layer)}
    kept.update(map(id, spared))
    if half is dtypes.float16:
        # A fused layer holds its norm's weights among its others, and names them.
        for layer in layers:
            kept.update(id(getattr(layer, name)) for name in getattr(layer, "_NORM_WEIGHTS", ()))
    distinct = {id(tensor): tensor for layer in layers for tensor in _own_weights(layer)}
    return [tensor for key, tensor in distinct.items() if key not in kept]


def master_format(optimizer: Any, keeps_masters: bool) -> str:
    """The optimizer's own `master_weights` if it chose one, and otherwise the default."""
    chosen = optimizer._storage.master_weights
    if not keeps_masters and chosen in ("float32", "residual"):
        raise ValueError(
            f"master_weight=False contradicts the optimizer's master_weights={chosen!r}"
        )
    return chosen or ("float32" if keeps_masters else "none")


def narrow(tensor: Tensor, half: dtypes.dtype, masters: str, master_grad: bool) -> None:
    """Casts a weight in place. `masters` is the format of its master, which a frozen weight, or
    one that is half already, gets when it is first trained."""
    mode = active_mode()
    set_wants_master(tensor, masters != "none")
    if not tensor.stop_gradient and tensor.dtype.itemsize > half.itemsize:
        give_master(tensor, half, masters)
    elif masters == "none":
        set_master(tensor, None)
    set_wide_gradient(tensor, has_wide_gradient(tensor) or master_grad)
    with mode.setup(tensor):
        mode.convert(tensor, tensor.detach().astype(half))


class _CastOnSave:
    """A state-dict hook. It is a class so that a decorated model can be pickled."""

    def __init__(self, dtype: dtypes.dtype) -> None:
        self.dtype = dtype

    def __call__(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        for key, tensor in state_dict.items():
            if tensor.is_floating_point():
                master = None if master_of(tensor) is None else host_tensor(master_of(tensor))
                with running_in(EAGER):
                    state_dict[key] = finest(host_tensor(tensor), master).astype(self.dtype)
                state_dict[key].name = tensor.name
                spread_like(state_dict[key], tensor)
        return state_dict


def _save_as(model: Layer, dtype: dtypes.dtype) -> None:
    for hook in model._state_dict_hooks.values():
        if isinstance(hook, _CastOnSave):
            hook.dtype = dtype
            return
    model.register_state_dict_hook(_CastOnSave(dtype))
