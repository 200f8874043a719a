"""`paddle.static.nn`: layers, and control flow that a program can hold. Eagerly, that is Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from oarlock import ops
from oarlock.compiler.control_flow import record_if, record_while
from oarlock.compiler.recorder import Recorder
from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor
from oarlock.static.convolutions import (
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    deform_conv2d,
    row_conv,
)
from oarlock.static.layers import bilinear_tensor_product, embedding, fc, prelu
from oarlock.static.norms import batch_norm, group_norm, instance_norm, layer_norm, spectral_norm
from oarlock.static.python_layers import py_func, static_pylayer

__all__ = [
    "batch_norm",
    "bilinear_tensor_product",
    "case",
    "cond",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "deform_conv2d",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
    "py_func",
    "row_conv",
    "spectral_norm",
    "static_pylayer",
    "switch_case",
    "while_loop",
]

Branch = Callable[[], Any]


def cond(
    pred: Tensor | bool,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """What `true_fn()` returns if the one-element `pred` holds, else what `false_fn()` does.

    Recorded, the two must return the same nest of lists, tuples and dicts, whose tensors agree in
    dtype and rank. Only the chosen one runs, with its writes to other tensors. The results are
    always new tensors, since a graph cannot know beforehand whose memory they would share.
    """
    branches = [
        _checked_function((lambda: None) if each is None else each) for each in (true_fn, false_fn)
    ]
    mode = active_mode()
    if not isinstance(mode, Recorder) or not isinstance(pred, Tensor):
        return _copied(branches[0 if pred else 1]())
    nests: list[Any] = []

    def leaves_of(branch: Branch) -> list[Tensor]:
        nests.append(branch())
        if _outline(nests[0]) != _outline(nests[-1]):
            outlines = " and ".join(str(_outline(each)) for each in nests)
            raise ValueError(f"the branches must return alike, but return {outlines}")
        return _tensors(nests[-1])

    results = record_if(
        mode, _condition(pred), [functools.partial(leaves_of, each) for each in branches]
    )
    return _refilled(nests[0], iter(results))


def while_loop(
    cond: Callable[..., Tensor],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Replaces `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and returns them.

    Recorded, each keeps its dtype and rank, and the functions may be called more than once to find
    the sizes that change. `is_test` is a hint: a loop saves nothing unless it is differentiated.
    """
    cond, body = _checked_function(cond), _checked_function(body)
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise TypeError("loop_vars must be a list or tuple that is not empty")
    variables = list(loop_vars)

    def stepped(current: list[Any]) -> list[Any]:
        result = body(*current)
        result = list(result) if isinstance(result, list | tuple) else [result]
        if _outline(result) != _outline(variables):
            raise ValueError(f"the body takes {_outline(variables)} but returns {_outline(result)}")
        return result

    mode = active_mode()
    if not isinstance(mode, Recorder):
        while cond(*variables):
            variables = stepped(variables)
        return [
            new if new is old else _copied(new)
            for new, old in zip(variables, loop_vars, strict=True)
        ]
    results = record_while(
        mode,
        lambda *values: _condition(cond(*_refilled(variables, iter(values)))),
        lambda *values: _tensors(stepped(_refilled(variables, iter(values)))),
        _tensors(variables),
    )
    return _refilled(variables, iter(results))


def case(
    pred_fn_pairs: Sequence[tuple[Tensor, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The result of the first function whose condition holds; else of `default`, or the last."""
    pairs = list(pred_fn_pairs)
    if not pairs or not all(isinstance(each, tuple | list) and len(each) == 2 for each in pairs):
        raise TypeError("pred_fn_pairs must be a list of (condition, function) pairs, not empty")
    otherwise = _checked_function(pairs.pop()[1] if default is None else default)
    for pred, branch in reversed(pairs):
        otherwise = functools.partial(cond, pred, _checked_function(branch), otherwise)
    return otherwise()


def switch_case(
    branch_index: Tensor,
    branch_fns: Mapping[int, Branch] | Sequence[Any],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """The result of the function at `branch_index`; else of `default`, or of the highest index.

    `branch_fns` is a dict, a list of (index, function) pairs, or a list of functions.
    """
    if not isinstance(branch_index, Tensor) or not branch_index.is_integer():
        raise TypeError(f"branch_index must be an integer tensor, got {branch_index!r}")
    if isinstance(branch_fns, Mapping):
        pairs = list(branch_fns.items())
    else:
        pairs = list(enumerate(branch_fns) if all(map(callable, branch_fns)) else branch_fns)
    if not all(
        isinstance(each, tuple) and len(each) == 2 and type(each[0]) is int for each in pairs
    ):
        raise TypeError("branch_fns must be functions, or (integer, function) pairs")
    if len(dict(pairs)) != len(pairs):
        raise ValueError(f"an index appears twice in {[index for index, _ in pairs]}")
    ordered = sorted(pairs, key=lambda pair: pair[0])
    return case([(branch_index == index, branch) for index, branch in ordered], default)


def _checked_function(function: Any) -> Any:
    if not callable(function):
        raise TypeError(f"expected a function, got {type(function).__name__}")
    return function


def _condition(pred: Any) -> Tensor:
    if not isinstance(pred, Tensor) or not could_match(pred.shape, [1] * pred.ndim):
        raise ValueError(f"a condition must be a tensor of one element, got {pred!r}")
    return pred.astype(dtypes.bool)


def _copied(nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {key: _copied(each) for key, each in nest.items()}
    if isinstance(nest, list | tuple):
        return _like(nest, [_copied(each) for each in nest])
    return nest.clone() if isinstance(nest, Tensor) else nest


def _like(sequence: Any, items: list[Any]) -> Any:
    return type(sequence)(*items) if hasattr(sequence, "_fields") else type(sequence)(items)


def _outline(nest: Any) -> Any:
    """The nest with a placeholder for each tensor or number."""
    if isinstance(nest, Mapping):
        return {key: _outline(each) for key, each in nest.items()}
    if isinstance(nest, list | tuple):
        return [_outline(each) for each in nest]
    return "tensor" if isinstance(nest, Tensor | int | float) else nest


def _tensors(nest: Any) -> list[Tensor]:
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest, key=repr)]
    if isinstance(nest, list | tuple):
        return [tensor for each in nest for tensor in _tensors(each)]
    if isinstance(nest, int | float):
        return [ops.to_tensor(nest)]
    return [nest] if isinstance(nest, Tensor) else []


def _refilled(nest: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(nest, Mapping):
        filled = {key: _refilled(nest[key], tensors) for key in sorted(nest, key=repr)}
        return {key: filled[key] for key in nest}
    if isinstance(nest, list | tuple):
        return _like(nest, [_refilled(each, tensors) for each in nest])
    return next(tensors) if isinstance(nest, Tensor | int | float) else nest
