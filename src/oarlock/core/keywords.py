"""The keywords that Paddle 3.3 took over from PyTorch: `input=`, `dim=`, `out=` and the like.

They are handled here for every function at once, and cost a call that has none of them one test.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from oarlock.core.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Each keyword stands for the first of these parameters that the function has.
SYNONYMS = {
    "A": ("x",),
    "B": ("y",),
    "axis0": ("dim0",),
    "axis1": ("dim1",),
    "boundaries": ("sorted_sequence",),
    "dilation": ("dilations",),
    "dim": ("axis", "axes"),
    "dim1": ("axis1",),
    "dim2": ("axis2",),
    "dimension": ("axis",),
    "dims": ("repeat_times", "axis", "axes"),
    "dtype": ("shape_or_dtype",),
    "elements": ("x",),
    "end": ("stop",),
    "end_dim": ("stop_axis",),
    "eps": ("epsilon",),
    "exponent": ("y",),
    "indices": ("num_or_indices",),
    "indices_or_sections": ("num_or_indices",),
    "input": ("x", "arr", "values"),
    "kernel_size": ("kernel_sizes",),
    "lambd": ("threshold",),
    "m": ("num_columns",),
    "mat1": ("x",),
    "mat2": ("y",),
    "modules": ("sublayers",),
    "n": ("num_rows",),
    "obj": ("x",),
    "ord": ("p",),
    "other": ("y",),
    "output_size": ("output_sizes",),
    "padding": ("paddings",),
    "return_indices": ("return_mask",),
    "sections": ("num_or_indices",),
    "size": ("shape", "shape_or_dtype"),
    "sizes": ("shape",),
    "start_dim": ("start_axis",),
    "steps": ("num",),
    "stride": ("strides",),
    "target": ("label",),
    "tensors": ("x",),
    "test_elements": ("test_x",),
    "type": ("dtype",),
    "vec2": ("y",),
    "x": ("input",),
    "x1": ("x",),
    "x2": ("y",),
}
# PyTorch's functions of these names give other results, so its keywords are likely a mistake.
_NO_SYNONYMS = frozenset(("max", "min", "sort", "split", "gather", "scatter", "scatter_"))
# Here they ask for PyTorch's result.
_IMPLIED = {"median": {"mode": "min"}, "nanmedian": {"mode": "min"}}
_MARK = "takes_other_spellings"


def with_other_spellings(function: _Function) -> _Function:
    """`function`, which then also takes `SYNONYMS` and `out=`.

    One that has a `device` parameter makes tensors, and takes `requires_grad=` and `pin_memory=`.
    """
    if hasattr(function, _MARK):
        return function
    code = inspect.unwrap(function).__code__
    parameters = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if not keywords:
            return function(*args)
        if parameters.issuperset(keywords):
            return function(*args, **keywords)
        return _call_respelled(function, parameters, args, keywords)

    setattr(call, _MARK, True)
    return cast(_Function, call)


def overloaded(
    other_form: Callable[..., Any], when: Callable[[tuple[Any, ...], dict[str, Any]], bool]
) -> Callable[[_Function], _Function]:
    """Sends the calls that `when(args, keywords)` picks to a function with other parameters."""

    def decorate(function: _Function) -> _Function:
        usual, other = with_other_spellings(function), with_other_spellings(other_form)

        @functools.wraps(usual)
        def call(*args: Any, **keywords: Any) -> Any:
            return (other if when(args, keywords) else usual)(*args, **keywords)

        return cast(_Function, call)

    return decorate


def _call_respelled(
    function: Callable[..., Any],
    parameters: frozenset[str],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    general = ("out", "requires_grad", "pin_memory") if "device" in parameters else ("out",)
    options = {key: keywords.pop(key, None) for key in general if key not in parameters}
    name = function.__name__
    for key in keywords.keys() - parameters:
        meant = next((each for each in SYNONYMS.get(key, ()) if each in parameters), None)
        if meant is None:
            continue
        if name in _NO_SYNONYMS:
            raise TypeError(
                f"{name}() got an unexpected keyword argument {key!r}. It differs from PyTorch's "
                f"function of that name; if you mean Paddle's, write {meant}="
            )
        if meant in keywords:
            raise ValueError(f"{name}() cannot take both {meant!r} and its alias {key!r}")
        keywords[meant] = keywords.pop(key)
        keywords = _IMPLIED.get(name, {}) | keywords

    result = function(*args, **keywords)
    if options.get("pin_memory"):
        result = result.pin_memory()
    if options.get("out") is not None:
        result = _stored(result, options["out"], name)
    if options.get("requires_grad"):
        result.stop_gradient = False
    return result


def _stored(result: Any, out: Any, name: str) -> Any:
    """`out`, holding `result`. It keeps its memory if the shape and the dtype fit."""
    results, targets = (
        each if isinstance(each, list | tuple) else [each] for each in (result, out)
    )
    if len(results) != len(targets) or not all(isinstance(e, Tensor) for e in (*results, *targets)):
        raise TypeError(f"{name}(): out must be one Tensor for each of the {len(results)} results")
    for value, target in zip(results, targets, strict=True):
        if target.is_leaf and not value.stop_gradient:
            target.stop_gradient = True  # It gives up being a leaf.
        if target.shape == value.shape and target.dtype is value.dtype:
            with torch.set_grad_enabled(torch.is_grad_enabled() and not _is_trained(target)):
                target.copy_(value)
        else:
            target._become(value)
    if isinstance(result, Tensor):
        return targets[0]
    return getattr(result, "_make", type(result))(targets)


def _is_trained(x: Tensor) -> bool:
    return x.is_leaf and not x.stop_gradient
