"""What recorded code calls in place of the functions that a stand-in would mislead."""

from __future__ import annotations

import functools
from types import FunctionType, MethodType
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.ir.operation import instances
from oarlock.jit.rewriting.sizes import as_index, length_of, range_of
from oarlock.jit.rewriting.source import OARLOCK
from oarlock.jit.rewriting.symbolic import Opaque, truth

# Builtins that would need a tensor's contents or sizes. By id, as a callee may not be hashable.
_SUBSTITUTES: dict[int, Any] = {
    id(range): range_of,
    id(len): length_of,
    id(bool): lambda value=False, /: truth(value),
}
# To these, an integer tensor means just what a Python integer does.
_TAKE_SIZES = frozenset(
    (
        *("reshape", "view", "expand", "broadcast_to", "tile", "unflatten", "slice", "arange"),
        *("zeros", "ones", "empty", "full", "full_like", "rand", "randn", "to_tensor"),
        *("interpolate", "upsample", "pad", "zeropad2d", "fold", "affine_grid", "sequence_mask"),
        *(
            family.format(rank)
            for family in ("conv{}d_transpose", "adaptive_avg_pool{}d", "max_unpool{}d")
            for rank in (1, 2, 3)
        ),
    )
)


def substitute_for(function: Any) -> Any:
    """It is `function` itself, unless that is Oarlock's or one of a few builtins."""
    if id(function) in _SUBSTITUTES:
        return _SUBSTITUTES[id(function)]
    if function is isinstance or function is type or _is_oarlocks(function):
        return functools.partial(_call_checked, function)
    return function


def _is_oarlocks(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and function.__code__.co_filename.startswith(OARLOCK)


def _call_checked(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These callees go by an argument's type, so a stand-in would mislead them."""
    if stand_ins := list(instances([args, list(kwargs.values())], Opaque)):
        if function.__name__ in _TAKE_SIZES:
            args, kwargs = as_index(args), {key: as_index(each) for key, each in kwargs.items()}
        elif function not in (isinstance, type) or isinstance(args[0], Opaque):
            stand_ins[0]._refuse()
    result = function(*args, **kwargs)
    return Tensor if function is type and result is Value else result
