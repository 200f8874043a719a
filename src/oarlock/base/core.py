"""`paddle.base.core`. Its dtypes are the same objects as `paddle.float32` and the rest."""

from types import SimpleNamespace

from oarlock.amp import is_bfloat16_supported, is_float16_supported
from oarlock.core import dtypes
from oarlock.core.backends import GPU
from oarlock.core.contents import DenseTensor, TensorKind
from oarlock.core.places import CPUPlace, CUDAPinnedPlace, CUDAPlace, Place
from oarlock.device import (
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    memory,
)
from oarlock.device.generators import Generator
from oarlock.ir.scope import Scope

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "DataType",
    "DenseTensor",
    "Place",
    "Scope",
    "VarDesc",
    "default_cpu_generator",
    "default_cuda_generator",
    "is_bfloat16_supported",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "is_float16_supported",
]

DataType = dtypes.dtype

_OLD_NAMES = {"FLOAT16": "FP16", "BFLOAT16": "BF16", "FLOAT32": "FP32", "FLOAT64": "FP64"}
_OLD_NAMES |= {"FLOAT8_E4M3FN": "FP8_E4M3FN", "FLOAT8_E5M2": "FP8_E5M2"}
for _dtype in dtypes.FROM_TORCH.values():
    setattr(DataType, _dtype.name, _dtype)
    setattr(DataType, _OLD_NAMES.get(_dtype.name, _dtype.name), _dtype)

for _kind in TensorKind:
    setattr(DataType, _kind.name, _kind)

VarDesc = SimpleNamespace(VarType=DataType)


def get_cuda_device_count() -> int:
    return GPU.count()


def _set_prim_all_enabled(value: bool) -> None:
    """Has Paddle's compiler break ops into simpler ones, which changes no result."""


_set_prim_forward_enabled = _set_prim_backward_enabled = _set_prim_all_enabled


def device_memory_stat_current_value(stat_type: str, dev_id: int) -> int:
    """A GPU's 'Allocated' or 'Reserved' bytes."""
    return _statistic("memory", stat_type, dev_id)


def device_memory_stat_peak_value(stat_type: str, dev_id: int) -> int:
    """The most that `device_memory_stat_current_value` has been."""
    return _statistic("max_memory", stat_type, dev_id)


def _statistic(prefix: str, stat_type: str, dev_id: int) -> int:
    if stat_type not in ("Allocated", "Reserved"):
        raise ValueError(f"stat_type must be 'Allocated' or 'Reserved', got {stat_type!r}")
    return getattr(memory, f"{prefix}_{stat_type.lower()}")(dev_id)


def default_cpu_generator() -> Generator:
    """A handle on the generator that random ops on the CPU draw from."""
    return Generator("cpu")


def default_cuda_generator(device_id: int) -> Generator:
    """A handle on the generator that random ops on that GPU draw from."""
    return Generator(f"gpu:{device_id}")
