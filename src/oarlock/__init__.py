"""Oarlock: mixed-precision training with PaddlePaddle's API. `import oarlock as paddle`."""

from oarlock import amp, autograd, device, nn, optimizer, regularizer, tensor, utils
from oarlock.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from oarlock.checkpoint import load, save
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
from oarlock.device import (
    get_rng_state,
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    seed,
    set_rng_state,
)
from oarlock.nn.parameters import ParamAttr, create_parameter
from oarlock.tensor import *

__version__ = "0.1.0"
