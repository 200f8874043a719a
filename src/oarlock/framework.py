"""`paddle.framework`, which is also `paddle.base.framework`."""

from oarlock.core.dtypes import get_default_dtype, set_default_dtype
from oarlock.core.places import CPUPlace, CUDAPlace
from oarlock.ir import Program
from oarlock.static.building import in_dynamic_mode, in_pir_mode

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "Program",
    "get_default_dtype",
    "in_dynamic_mode",
    "in_dynamic_or_pir_mode",
    "in_pir_mode",
    "set_default_dtype",
    "use_pir_api",
]

# Paddle has this name in `base.framework` alone.
in_dygraph_mode = in_dynamic_mode


def use_pir_api() -> bool:
    """True: there is one IR, and it stands for Paddle's PIR."""
    return True


in_dynamic_or_pir_mode = use_pir_api
