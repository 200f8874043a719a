"""`paddle.base.core`. Its dtypes are the same objects as `paddle.float32` and the rest."""

from types import SimpleNamespace

from oarlock.amp import is_bfloat16_supported, is_float16_supported
from oarlock.core import dtypes
from oarlock.core.places import CPUPlace, CUDAPlace, Place
from oarlock.device import is_compiled_with_cuda, is_compiled_with_rocm, is_compiled_with_xpu
from oarlock.ir.scope import Scope

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "DataType",
    "Place",
    "Scope",
    "VarDesc",
    "is_bfloat16_supported",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "is_float16_supported",
]

DataType = dtypes.dtype

_OLD_NAMES = {"FLOAT16": "FP16", "BFLOAT16": "BF16", "FLOAT32": "FP32", "FLOAT64": "FP64"}
for _dtype in dtypes.FROM_TORCH.values():
    setattr(DataType, _dtype.name, _dtype)
    setattr(DataType, _OLD_NAMES.get(_dtype.name, _dtype.name), _dtype)

VarDesc = SimpleNamespace(VarType=DataType)
