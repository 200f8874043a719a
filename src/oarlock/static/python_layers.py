"""The parts of `static.nn` whose computation, or gradient, is a function of the user's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from oarlock import ops
from oarlock.autograd import PyLayer
from oarlock.compiler.recorder import Recorder
from oarlock.core.access import become, unwrap
from oarlock.core.arrays import to_array
from oarlock.core.dispatch import active_mode, running_in
from oarlock.core.mode import EAGER
from oarlock.core.op import Effect, Op, Precision
from oarlock.core.tensor import Tensor
from oarlock.ir import TensorType
from oarlock.ir.operation import Outcome, instances


def static_pylayer(
    forward_fn: Callable[..., Any],
    inputs: Sequence[Any],
    backward_fn: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Any:
    """`forward_fn(*inputs)`, whose gradients `backward_fn` makes from those of its results.

    Without `backward_fn`, the results have none.
    """
    if not (callable(forward_fn) and (backward_fn is None or callable(backward_fn))):
        raise TypeError("forward_fn must be a function, and backward_fn one or None")
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"inputs must be a list, got {type(inputs).__name__}")
    callee: Any = active_mode().callee

    class StaticPyLayer(PyLayer):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            result = callee(forward_fn)(*arguments)
            ctx.mark_not_inplace(*arguments)
            if backward_fn is None:
                ctx.mark_non_differentiable(result)
            return result

        @staticmethod
        def backward(ctx: Any, *seeds: Any) -> Any:
            return callee(backward_fn)(*seeds)

    return StaticPyLayer.apply(*inputs)


def py_func(
    func: Callable[..., Any],
    x: Tensor | Sequence[Tensor] | None,
    out: Tensor | Sequence[Tensor] | None,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Tensor | Sequence[Tensor] | None = None,
) -> Any:
    """Each run calls `func` on the arrays of `x`. `out` declares its results, and becomes them.

    `backward_func` takes the inputs and the results that are not skipped, then the results'
    gradients. It gives a gradient, or None, for each input.
    """
    recorder = active_mode()
    if not isinstance(recorder, Recorder) or recorder.keeps_gradients:
        raise NotImplementedError("py_func needs static mode: elsewhere, use a PyLayer")
    inputs, declared, skipped = (
        list(instances(each, Tensor)) for each in (x, out, skip_vars_in_backward_input)
    )
    if not set(skipped) <= {*inputs, *declared}:
        raise ValueError("skip_vars_in_backward_input must be among x and out")
    is_passed = [each not in set(skipped) for each in (*inputs, *declared)]
    results: list[Tensor] = []

    def called(function: Any, operands: Sequence[Tensor], types: list[TensorType]) -> list[Any]:
        call = functools.partial(_on_arrays, function, types)
        arguments = [call, [*map(recorder.current, operands)]]
        outcome = Outcome(tuple(types), (True,) * len(types), list)
        return recorder.append(_PY_FUNC, arguments, outcome).returned[:]

    def forward(*operands: Tensor) -> list[Tensor]:
        types = [recorder.adopt(each).ir_type.renewed() for each in declared]
        results.extend(called(func, operands, types))
        return results

    def backward(*seeds: Tensor) -> list[Tensor]:
        passed = itertools.compress([*inputs, *results], is_passed)
        types = [recorder.current(each).ir_type for each in inputs]
        # It gets every input too, for the shapes of the zeros that stand for None.
        filling = functools.partial(_with_zeros, backward_func, len(inputs))
        return called(filling, [*inputs, *passed, *seeds], types)

    found = (
        static_pylayer(forward, inputs, backward_func and backward)
        if declared
        else forward(*inputs)
    )
    for pair in zip(declared, list(found), strict=True):
        become(*pair)
    return out


def _with_zeros(function: Any, count: int, *arrays: Any) -> list[Any]:
    given = function(*arrays[count:])
    gradients = given if isinstance(given, list | tuple) else [given]
    if len(gradients) != count:
        raise ValueError(f"backward_func must return {count} gradients, not {len(gradients)}")
    pairs = zip(gradients, arrays, strict=False)
    return [np.zeros_like(x) if each is None else each for each, x in pairs]


def _on_arrays(
    function: Any, types: list[TensorType], tensors: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    name = getattr(function, "__name__", "backward_func")
    with running_in(EAGER):
        given = function(*map(to_array, tensors))
        arrays = list(given) if isinstance(given, list | tuple) else [given][: len(types)]
        if len(arrays) != len(types):
            raise ValueError(f"{name} must return {len(types)} arrays, and returned {len(arrays)}")
        results = []
        for array, type_ in zip(arrays, types, strict=True):
            if array is None or not type_.admits(np.shape(array)):
                got = None if array is None else list(np.shape(array))
                raise ValueError(f"{name} must return the shape {list(type_.shape)}, not {got}")
            results.append(unwrap(ops.to_tensor(np.array(array), type_.dtype)))
    return results


# It is no registered op, since neither a file nor a pass could tell one function from another.
_PY_FUNC = Op(
    "py_func",
    lambda call, operands: call(operands),
    ("call", "operands"),
    precision=Precision.EXEMPT,
    effect=Effect.REPORTS,
)
