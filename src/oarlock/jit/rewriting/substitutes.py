"""What recorded code calls in place of the functions that a stand-in would mislead."""

from __future__ import annotations

import functools
import inspect
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.ir.operation import instances, mapped
from oarlock.jit.rewriting.growing import is_growing, list_joined, list_stacked, packed
from oarlock.jit.rewriting.numbers import OF_NUMBERS
from oarlock.jit.rewriting.sizes import as_index, length_of, range_of
from oarlock.jit.rewriting.source import OARLOCK
from oarlock.jit.rewriting.symbolic import Number, Opaque, truth

# Builtins that would need a tensor's contents or sizes. By id, as a callee may not be hashable.
_SUBSTITUTES: dict[int, Any] = {
    id(range): range_of,
    id(len): length_of,
    id(bool): lambda value=False, /: truth(value),
}
_OF_NUMBERS = {id(function): substitute for function, substitute in OF_NUMBERS.items()}
# These would take a list's stretch for one item, and never look at it.
_COUNTING = frozenset(map(id, (enumerate, zip, reversed, iter, map, sorted)))
_OF_LISTS: dict[str, Any] = {"stack": list_stacked, "concat": list_joined}
# To these, an integer tensor means just what a Python integer does.
_TAKE_SIZES = frozenset(
    (
        *("reshape", "view", "expand", "broadcast_to", "tile", "unflatten", "slice", "arange"),
        *("zeros", "ones", "empty", "full", "full_like", "rand", "randn", "to_tensor"),
        *("interpolate", "upsample", "pad", "zeropad2d", "fold", "affine_grid", "sequence_mask"),
        *("strided_slice", "split", "topk", "clip", "linspace", "eye", "roll", "randint"),
        *("uniform", "narrow", "repeat", "repeat_interleave"),
        *("new_zeros", "new_ones", "new_empty", "new_full"),
        *(
            family.format(rank)
            for family in ("conv{}d_transpose", "adaptive_avg_pool{}d", "max_unpool{}d")
            for rank in (1, 2, 3)
        ),
    )
)
# For these parameters, a float64 tensor means just what a Python float does.
_TAKE_FLOATS = {
    **dict.fromkeys(("full", "full_like", "new_full"), ("fill_value",)),
    "to_tensor": ("data",),
    "linspace": ("start", "stop"),
    "arange": ("start", "end", "step"),
    "clip": ("min", "max"),
    "scale": ("scale",),
    "masked_fill": ("value",),
    **dict.fromkeys(("interpolate", "upsample"), ("scale_factor",)),
}


def substitute_for(function: Any, observed: Any) -> Any:
    """`observed` calls `function` in a way that the recording can follow. It is the result, unless
    that function is Oarlock's, or is one of Python's that must know of stand-ins."""
    if id(function) in _SUBSTITUTES:
        return _SUBSTITUTES[id(function)]
    if id(function) in _OF_NUMBERS:
        return functools.partial(_call_on_numbers, _OF_NUMBERS[id(function)], observed)
    if function is isinstance or function is type or _is_oarlocks(observed):
        return functools.partial(_call_checked, function)
    owner: Any = (
        getattr(function, "__self__", None) if type(function) is BuiltinMethodType else None
    )
    if is_growing(owner) and function.__name__ not in ("append", "extend", "copy"):
        packed(owner)._refuse()
    if id(function) in _COUNTING:
        return functools.partial(_call_on_whole_lists, observed)
    return observed


def _call_on_numbers(substitute: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = NotImplemented if kwargs else substitute(*args)
    return function(*args, **kwargs) if result is NotImplemented else result


def _call_on_whole_lists(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    for each in filter(is_growing, args):
        packed(each)._refuse()
    return function(*args, **kwargs)


def _is_oarlocks(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and function.__code__.co_filename.startswith(OARLOCK)


def _call_checked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These callees go by an argument's type, so a stand-in would mislead them."""
    if function.__name__ in _TAKE_FLOATS:
        args, kwargs = _with_floats_as_tensors(function, args, kwargs)
    if stand_ins := list(instances([args, list(kwargs.values())], Opaque)):
        if function.__name__ in _OF_LISTS and is_growing(args[0] if args else kwargs.get("x")):
            return _OF_LISTS[function.__name__](*args, **kwargs)
        if function.__name__ in _TAKE_SIZES:
            args, kwargs = as_index(args), {key: as_index(each) for key, each in kwargs.items()}
        elif function in (isinstance, type) and isinstance(args[0], Number):
            args = (args[0]._kind(1), *args[1:])
        elif function not in (isinstance, type) or isinstance(args[0], Opaque):
            stand_ins[0]._refuse()
    result = function(*args, **kwargs)
    return Tensor if function is type and result is Value else result


def _with_floats_as_tensors(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A float `Number` is left, to be refused, wherever a tensor would act differently."""
    if not any(each._kind is float for each in instances([args, list(kwargs.values())], Number)):
        return args, kwargs
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:  # The call uses another spelling of the parameters.
        return args, kwargs
    name, given = function.__name__, bound.arguments
    x = given.get("x", getattr(function, "__self__", None))
    if name in ("clip", "scale") and not (isinstance(x, Tensor) and x.dtype.is_floating_point):
        return args, kwargs
    if name == "to_tensor" and given.get("dtype") is None:
        if list(instances(given["data"], Tensor)):
            return args, kwargs
        given["dtype"] = dtypes.FROM_TORCH[dtypes.torch_dtype(None)]
    for key in [each for each in _TAKE_FLOATS[name] if each in given]:
        given[key] = mapped(
            given[key], Number, lambda each: each._tensor if each._kind is float else each
        )
    return bound.args, bound.kwargs
