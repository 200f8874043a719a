"""`paddle.amp`: automatic mixed precision."""

import typing as _typing

from oarlock.amp import debugging
from oarlock.amp.autocast_state import (
    autocast,
    get_autocast_cpu_dtype,
    get_autocast_dtype,
    get_autocast_gpu_dtype,
    is_autocast_enabled,
)
from oarlock.amp.casting import (
    amp_guard,
    auto_cast,
    black_list,
    is_bfloat16_supported,
    is_float16_supported,
    white_list,
)
from oarlock.amp.decoration import decorate
from oarlock.amp.grad_scaler import AmpScaler, GradScaler
from oarlock.amp.plans.plan import PrecisionPlan

amp_decorate = decorate

__all__ = [
    "AmpScaler",
    "GradScaler",
    "PrecisionPlan",
    "amp_decorate",
    "amp_guard",
    "auto_cast",
    "autocast",
    "black_list",
    "debugging",
    "decorate",
    "diagnose",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "is_autocast_enabled",
    "is_bfloat16_supported",
    "is_float16_supported",
    "white_list",
]

# Diagnosis stands on the floors above this one, so it is imported on first use.
if _typing.TYPE_CHECKING:
    from oarlock.diagnosis import diagnose
else:

    def __getattr__(name: str) -> object:
        if name != "diagnose":
            raise AttributeError(f"module 'oarlock.amp' has no attribute {name!r}")
        from oarlock.diagnosis import diagnose

        return diagnose

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
