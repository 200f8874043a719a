"""`paddle.base.core`. Its dtypes are the same objects as `paddle.float32` and the rest."""

from types import SimpleNamespace
from typing import Any, Self

import torch

from oarlock.amp import is_bfloat16_supported, is_float16_supported
from oarlock.core import dtypes
from oarlock.core.backends import GPU
from oarlock.core.dispatch import active_mode
from oarlock.core.places import CPUPlace, CUDAPinnedPlace, CUDAPlace, Place, torch_device
from oarlock.core.tensor import Tensor, wrap
from oarlock.device import is_compiled_with_cuda, is_compiled_with_rocm, is_compiled_with_xpu
from oarlock.device.generators import _restore
from oarlock.ir.scope import Scope

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "DataType",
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
for _dtype in dtypes.FROM_TORCH.values():
    setattr(DataType, _dtype.name, _dtype)
    setattr(DataType, _OLD_NAMES.get(_dtype.name, _dtype.name), _dtype)

VarDesc = SimpleNamespace(VarType=DataType)


class Generator:
    """A device's random generator, whose state is a tensor that `save` can write."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def manual_seed(self, seed: int) -> Self:
        active_mode().frozen("seeding")
        self._generator.manual_seed(seed)
        return self

    def initial_seed(self) -> int:
        return self._generator.initial_seed()

    def get_state(self) -> Tensor:
        active_mode().frozen("reading a generator's state")
        return wrap(self._generator.get_state())

    def set_state(self, state: Any) -> None:
        active_mode().frozen("setting a generator's state")
        _restore([state], [self._generator])


def get_cuda_device_count() -> int:
    return GPU.count()


def default_cpu_generator() -> Generator:
    return Generator(torch.default_generator)


def default_cuda_generator(device_id: int) -> Generator:
    return Generator(GPU.generators()[torch_device(f"gpu:{device_id}").index])
