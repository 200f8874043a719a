"""`paddle.framework`, which is also `paddle.base.framework`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from oarlock.autograd import grad, no_grad
from oarlock.checkpoint import load, save
from oarlock.core.dtypes import as_dtype as convert_np_dtype_to_dtype_
from oarlock.core.dtypes import get_default_dtype, set_default_dtype
from oarlock.core.flags import PIR_API, get_flags, set_flags
from oarlock.core.places import CPUPlace, CUDAPinnedPlace, CUDAPlace, Place, torch_device
from oarlock.device.generators import seed
from oarlock.ir import Program
from oarlock.nn.parameters import ParamAttr
from oarlock.static.building import disable_static, enable_static, in_dynamic_mode, in_pir_mode

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "ParamAttr",
    "Program",
    "convert_np_dtype_to_dtype_",
    "disable_signal_handler",
    "disable_static",
    "dygraph_only",
    "enable_static",
    "get_default_dtype",
    "get_flags",
    "grad",
    "in_dynamic_mode",
    "in_dynamic_or_pir_mode",
    "in_pir_mode",
    "load",
    "no_grad",
    "save",
    "seed",
    "set_default_dtype",
    "set_flags",
    "use_pir_api",
]


def use_pir_api() -> bool:
    """The value of `FLAGS_enable_pir_api`. There is one IR, which stands for both of Paddle's."""
    return PIR_API.value


def in_dynamic_or_pir_mode() -> bool:
    """True: `_C_ops` can be called in every mode."""
    return True


def dygraph_only(func: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function refuse to be called while ops are recorded."""

    @functools.wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not in_dynamic_mode():
            raise AssertionError(f"{func.__name__} works only in dynamic mode")
        return func(*args, **kwargs)

    return call


def disable_signal_handler() -> None:
    """Nothing needs doing: Oarlock installs no signal handlers."""


def _current_expected_place() -> Place:
    return Place(torch_device())


# It turns off Paddle's check that a capture cannot differ from eager code. Here none can.
_no_check_dy2st_diff = contextlib.nullcontext
