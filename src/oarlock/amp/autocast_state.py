"""PyTorch's names for entering `auto_cast` and asking about it, which Paddle 3.3 also has."""

from __future__ import annotations

from oarlock.amp.casting import auto_cast
from oarlock.core.dispatch import auto_cast_policy
from oarlock.core.dtypes import DTypeLike, dtype_label


def autocast(
    device_type: str | None,
    dtype: DTypeLike = "float16",
    enabled: bool = True,
    cache_enabled: bool = True,
) -> auto_cast:
    """`auto_cast` at O1, on every device. Casts are never cached."""
    return auto_cast(enabled, dtype=dtype)


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Whether an `auto_cast` applies here."""
    return auto_cast_policy() is not None


def get_autocast_dtype(device_type: str | None = None) -> str:
    """The name of the half type that `auto_cast` uses here, or else would by default."""
    policy = auto_cast_policy()
    return "float16" if policy is None else dtype_label(policy.half)


get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype
