"""Oarlock: mixed-precision training with PaddlePaddle's API. `import oarlock as paddle`."""

from oarlock.core.dtypes import (
    bfloat16,
    bool,
    complex64,
    complex128,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from oarlock.core.places import CPUPlace, CUDAPlace, get_device, set_device
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.tensor import *

__version__ = "0.1.0"
