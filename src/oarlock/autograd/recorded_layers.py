"""A `PyLayer` in a program. Its forward is ordinary ops without history, so they fuse. One more op
gives their results a gradient, and holds the recorded backward."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock import ops
from oarlock.autograd.contexts import (
    MissingBackward,
    PyLayerContext,
    checked_gradients,
    counts_in,
    filled,
    marks_of,
    output_slots,
    tensors_in,
)
from oarlock.compiler.control_flow import record_py_layer
from oarlock.compiler.recorder import Recorder
from oarlock.core.access import become
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor
from oarlock.ir import Value

# Without materialised gradients, backward is recorded for each choice of the results with one.
_MOST_OPTIONAL_SEEDS = 5


def record(recorder: Recorder, layer: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`layer.apply(*args, **kwargs)`."""
    arguments = [*args, *kwargs.values()]
    inputs = list(tensors_in(arguments))
    receivers = [recorder.current(each) for each in inputs]
    versions = {x: recorder.block.latest(y.memory) for x, y in zip(inputs, receivers, strict=True)}
    context = PyLayerContext()
    with torch.no_grad():
        result = recorder.callee(layer.forward)(context, *args, **kwargs)
    returned = list(tensors_in(result))
    if not returned:
        raise ValueError(f"{layer.__name__}.forward must return at least one Tensor")
    constants, not_inplace, materializes = marks_of(context)
    outputs = [recorder.current(each) for each in returned]
    flowing = [
        value.ir_type.can_have_gradient and each not in constants
        for each, value in zip(returned, outputs, strict=True)
    ]
    if not (torch.is_grad_enabled() and any(flowing)) or all(x.stops_flow for x in receivers):
        return filled(result, (x if x.stop_gradient else x.detach() for x in returned))
    kept = _made_by_forward(recorder, context, receivers)
    positions = {each: at for at, each in enumerate(returned)}

    def backward(seeds: Sequence[Tensor | None], stand_ins: Sequence[Tensor]) -> list[Any]:
        twin = _with_tensors(context, dict(zip(kept, stand_ins, strict=True)))
        answer = recorder.callee(layer.backward)(twin, *filled(output_slots(result), iter(seeds)))
        shapes, needed = [x.shape for x in receivers], [not x.stops_flow for x in receivers]
        return checked_gradients(layer, answer, counts_in(arguments), shapes, needed)

    choices = [None] if materializes else _choices(layer, flowing)
    saved = [(recorder.current(each), positions.get(each)) for each in kept]
    attempt = functools.partial(_attempt, backward, may_fail=len(choices) > 1)
    results = record_py_layer(recorder, receivers, outputs, flowing, saved, choices, attempt)
    finished: list[Tensor] = []
    for each, value in zip(returned, results, strict=True):
        is_same = each in versions and each not in constants and each not in not_inplace
        is_first = not any(each is other for other in finished)
        if is_same and is_first and _continues(recorder, each, versions[each], value):
            finished.append(each)
        else:
            finished.append(value)
    return filled(result, iter(finished))


def _attempt(backward: Callable[..., list[Any]], *arguments: Any, may_fail: bool) -> Any:
    """The gradients, or else an error's text, to raise if this case ever arises."""
    try:
        return backward(*arguments)
    except Exception as error:
        if not (may_fail or isinstance(error, MissingBackward)):
            raise
        return (
            f"{type(error).__name__} in a PyLayer's backward: {error}" if may_fail else str(error)
        )


def _made_by_forward(
    recorder: Recorder, context: PyLayerContext, inputs: Sequence[Value]
) -> list[Tensor]:
    """The context's tensors, apart from inputs and state. Backward may overwrite these."""
    outside = {each.memory for each in inputs}
    found = dict.fromkeys(tensors_in(list(vars(context).values())))
    memories = {each: recorder.adopt(each).memory for each in found}
    return [x for x, memory in memories.items() if not (memory in outside or memory.state_name)]


def _with_tensors(context: PyLayerContext, stand_ins: dict[Tensor, Tensor]) -> PyLayerContext:
    twin = copy.copy(context)
    for name, value in vars(context).items():
        if tensors := [stand_ins.get(each, each) for each in tensors_in(value)]:
            vars(twin)[name] = filled(value, iter(tensors))
    return twin


def _choices(layer: type, flowing: Sequence[bool]) -> list[list[bool] | None]:
    if sum(flowing) > _MOST_OPTIONAL_SEEDS:
        raise NotImplementedError(
            f"a program cannot hold the PyLayer {layer.__name__}, which has more than "
            f"{_MOST_OPTIONAL_SEEDS} results whose gradients may be None: let them be materialised"
        )
    choices = itertools.product(*([True, False] if each else [False] for each in flowing))
    return [list(each) for each in choices if any(each)]


def _continues(recorder: Recorder, x: Tensor, version: Value, result: Value) -> bool:
    """Has later uses of an input that was returned go through backward, if they would eagerly."""
    value = recorder.adopt(x)
    is_written = recorder.block.latest(value.memory) is not version
    if not (is_written or recorder.is_intermediate(value)):
        return False
    if is_written or (value.is_computed and value.block is not recorder.block):
        with casting(None):
            ops.assign_out_(x, result)
    else:
        become(x, result)
    return True
