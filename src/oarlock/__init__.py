"""Oarlock: mixed-precision training with PaddlePaddle's API. `import oarlock as paddle`."""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from oarlock import device, tensor
from oarlock.compat.completion import install as _complete_modules
from oarlock.core import tally as _tally
from oarlock.core.dtypes import (
    bfloat16,
    bool,
    complex64,
    complex128,
    dtype,
    float8_e4m3fn,
    float8_e5m2,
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
from oarlock.core.flags import get_flags, set_flags
from oarlock.core.places import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    CustomPlace,
    XPUPlace,
    get_device,
    set_device,
)
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.device import (
    device_guard,
    get_cudnn_version,
    get_rng_state,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_distribute,
    is_compiled_with_ipu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from oarlock.device.generators import (
    Generator,
    get_cuda_rng_state,
    seed,
    set_cuda_rng_state,
    set_rng_state,
)
from oarlock.tensor import *

__version__ = "0.2.0"
__git_commit__ = "Unknown"

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
cfloat, cdouble = complex64, complex128
uint16 = bfloat16  # as which NumPy carries its bits
newaxis = None
manual_seed = seed

# The rest is imported on first use, which keeps `import oarlock` almost as quick as `import torch`.
_PACKAGES = (
    "amp",
    "autograd",
    "base",
    "callbacks",
    "dataset",
    "distributed",
    "distribution",
    "fft",
    "framework",
    "hapi",
    "incubate",
    "inference",
    "interop",
    "io",
    "jit",
    "linalg",
    "metric",
    "nn",
    "onnx",
    "optimizer",
    "pir",
    "pir_utils",
    "profiler",
    "reader",
    "regularizer",
    "signal",
    "sparse",
    "static",
    "text",
    "utils",
    "version",
    "vision",
)
_HOMES = {
    name: home
    for home, names in {
        "amp": (
            "autocast",
            "get_autocast_cpu_dtype",
            "get_autocast_dtype",
            "get_autocast_gpu_dtype",
            "is_autocast_enabled",
        ),
        "autograd": ("enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"),
        "static.building": ("disable_static", "enable_static", "in_dynamic_mode"),
        "distributed.parallel": ("DataParallel",),
        "checkpoint": ("load", "save"),
        "reader": ("batch",),
        "hapi": ("Model", "flops", "summary"),
        "compat.alias": ("install_as_paddle",),
        "framework": ("disable_signal_handler",),
        "interop": ("from_torch",),
        "utils.dlpack": ("from_dlpack", "to_dlpack"),
        "nn.functional": (
            "adaptive_avg_pool1d",
            "conv1d",
            "conv2d",
            "conv3d",
            "group_norm",
            "layer_norm",
        ),
        "nn.lazy": ("LazyGuard",),
        "nn.parameters": ("ParamAttr", "create_parameter"),
    }.items()
    for name in names
}

if _typing.TYPE_CHECKING:
    from oarlock import (
        amp,
        autograd,
        base,
        callbacks,
        dataset,
        distributed,
        distribution,
        fft,
        framework,
        hapi,
        incubate,
        inference,
        interop,
        io,
        jit,
        linalg,
        metric,
        nn,
        onnx,
        optimizer,
        pir,
        pir_utils,
        profiler,
        reader,
        regularizer,
        signal,
        sparse,
        static,
        text,
        utils,
        version,
        vision,
    )
    from oarlock.amp import (
        autocast,
        get_autocast_cpu_dtype,
        get_autocast_dtype,
        get_autocast_gpu_dtype,
        is_autocast_enabled,
    )
    from oarlock.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
    from oarlock.checkpoint import load, save
    from oarlock.compat.alias import install_as_paddle
    from oarlock.distributed.parallel import DataParallel
    from oarlock.framework import disable_signal_handler
    from oarlock.hapi import Model, flops, summary
    from oarlock.interop import from_torch
    from oarlock.nn.functional import (
        adaptive_avg_pool1d,
        conv1d,
        conv2d,
        conv3d,
        group_norm,
        layer_norm,
    )
    from oarlock.nn.lazy import LazyGuard
    from oarlock.nn.parameters import ParamAttr, create_parameter
    from oarlock.reader import batch
    from oarlock.static.building import disable_static, enable_static, in_dynamic_mode
    from oarlock.utils.dlpack import from_dlpack, to_dlpack
else:

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return _importlib.import_module(f"oarlock.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'oarlock' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"oarlock.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_PACKAGES, *_HOMES})


_complete_modules()
if _tally.IS_ON:
    _importlib.import_module("oarlock.core.run_report").start()
