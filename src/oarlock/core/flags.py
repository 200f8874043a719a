"""Process-wide switches, which `set_flags` and environment variables of the same names control.

    KEEP_MEMORY = declare("FLAGS_keep_memory", True)
    ...
    if KEEP_MEMORY.value:

Declare a flag in this file, so that it is known before the code that reads it is imported.
"""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import torch

_Value = TypeVar("_Value", bool, int, float, str)

_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n", "off", ""), False
)


class Flag(Generic[_Value]):
    """A named setting. Its values have the type of its default."""

    def __init__(self, name: str, default: _Value, choices: Sequence[_Value] | None) -> None:
        self.name = name
        self.value: _Value = default
        self._choices: Sequence[_Value] | None = choices
        self._watchers: list[Callable[[Any], object]] = []
        if name in os.environ:
            self.value = self.checked(self._parsed(os.environ[name]))

    def watch(self, watcher: Callable[[_Value], object]) -> None:
        """Calls `watcher(value)` now, and whenever the flag is set."""
        self._watchers.append(watcher)
        watcher(self.value)

    def set(self, value: _Value) -> None:
        self.value = value
        for watcher in self._watchers:
            watcher(value)

    def checked(self, value: Any) -> _Value:
        kind = type(self.value)
        accepted = {bool: numbers.Integral, int: numbers.Integral, float: numbers.Real, str: str}
        if not isinstance(value, accepted[kind]):
            raise TypeError(f"{self.name} takes a value of type {kind.__name__}, got {value!r}")
        if self._choices is not None and kind(value) not in self._choices:
            raise ValueError(f"{self.name} must be one of {list(self._choices)}, got {value!r}")
        return kind(value)

    def _parsed(self, text: str) -> Any:
        kind = type(self.value)
        try:
            return _TRUTH[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError):
            raise ValueError(
                f"the environment variable {self.name} must be a {kind.__name__}, got {text!r}"
            ) from None


FLAGS: dict[str, Flag[Any]] = {}


def declare(name: str, default: _Value, choices: Sequence[_Value] | None = None) -> Flag[_Value]:
    """Adds a flag. An environment variable of its name replaces the default."""
    FLAGS[name] = flag = Flag(name, default, choices)
    return flag


def set_flags(flags: Mapping[str, Any]) -> None:
    """Sets flags by name. If any name or value is refused, none is set."""
    if not isinstance(flags, Mapping):
        raise TypeError(f"flags must be a dict, got {type(flags).__name__}")
    checked = [(_named(name), _named(name).checked(value)) for name, value in flags.items()]
    for flag, value in checked:
        flag.set(value)


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of one flag or of several, by name."""
    if not isinstance(flags, str | list | tuple):
        raise TypeError(f"flags must be a name or a list of names, got {type(flags).__name__}")
    return {name: _named(name).value for name in ([flags] if isinstance(flags, str) else flags)}


def _named(name: str) -> Flag[Any]:
    if name not in FLAGS:
        raise ValueError(f"Oarlock has no flag {name!r}; it has {', '.join(sorted(FLAGS))}")
    return FLAGS[name]


# Whether programs run as generated kernels, and how large a tensor makes that worthwhile.
FUSION = declare("FLAGS_use_fusion", True)
FUSION_MIN_ELEMENTS = declare("FLAGS_fusion_min_elements", 1 << 14)
# Whether a program that keeps being called on a GPU is replayed as one CUDA graph.
CUDA_GRAPH = declare("FLAGS_use_cuda_graph", False)
# Prints each optimised program, and the kernels that it became, after its first run.
PRINT_IR = declare("FLAGS_print_ir", False)

# Whether every op's results are checked, and the `numerics.DebugMode` that says how.
CHECK_NAN_INF = declare("FLAGS_check_nan_inf", False)
CHECK_NAN_INF_LEVEL = declare("FLAGS_check_nan_inf_level", 0, choices=range(4))

# Whether a GPU runs our own kernels, and whether a new one is compared with the plain ops.
USE_TRITON = declare("FLAGS_use_triton_kernels", True)
COMPARE_TRITON = declare("FLAGS_compare_triton_kernels", True)


# Paddle's advice to its allocator and its libraries. No result depends on these.
_HINTS: dict[str, Any] = {
    "allocator_strategy": "auto_growth",
    "benchmark": False,
    "call_stack_level": 1,
    "conv_workspace_size_limit": 512,
    "cudnn_batchnorm_spatial_persistent": False,
    "cudnn_exhaustive_search_times": -1,
    "eager_delete_tensor_gb": 0.0,
    "enable_api_kernel_fallback": True,
    "enable_pir_in_executor": False,
    "fast_eager_deletion_mode": True,
    "fraction_of_cpu_memory_to_use": 1.0,
    "fraction_of_gpu_memory_to_use": 0.92,
    "initial_cpu_memory_in_mb": 500,
    "inner_op_parallelism": 0,
    "max_inplace_grad_add": 0,
    "memory_fraction_of_eager_deletion": 1.0,
    "new_executor_use_inplace": False,
    "paddle_num_threads": 1,
    "sort_sum_gradient": False,
    "use_autotune": False,
    "use_cinn": False,
    "use_mkldnn": False,
    "use_onednn": False,
    "use_pinned_memory": True,
    "use_system_allocator": False,
}
for _name, _default in _HINTS.items():
    declare(f"FLAGS_{_name}", _default)
# There is one IR. This only chooses what `use_pir_api` tells code that has a way for each.
PIR_API = declare("FLAGS_enable_pir_api", True)
# The other value of each of these would change results.
declare("FLAGS_use_stride_kernel", True, choices=[True])
declare("FLAGS_set_to_1d", False, choices=[False])


class _SharedWithTorch(Flag[bool]):
    """Another name for a setting of PyTorch's, so that one process has one answer.

    Only the environment and `set_flags` write to it. Paddle's defaults are PyTorch's.
    """

    def __init__(
        self, name: str, library: Any, setting: str, read: Callable[[], bool] | None = None
    ) -> None:
        self._library, self._setting = library, setting
        self._read = read or (lambda: getattr(library, setting))
        super().__init__(name, self._read(), None)
        FLAGS[name] = self

    @property
    def value(self) -> bool:
        return self._read()

    @value.setter
    def value(self, value: bool) -> None:
        self._last_set = value  # A captured function that read the flag watches this.
        if value != self._read():
            self._write(value)

    def _write(self, value: bool) -> None:
        setattr(self._library, self._setting, value)
        if value != self._read():  # A wider `fp32_precision` is showing through.
            self._library.conv.fp32_precision = self._library.rnn.fp32_precision = "ieee"


_cudnn: Any = torch.backends.cudnn
_cublas: Any = torch.backends.cuda.matmul
CUDNN_DETERMINISTIC = _SharedWithTorch("FLAGS_cudnn_deterministic", _cudnn, "deterministic")
_SharedWithTorch("FLAGS_cudnn_exhaustive_search", _cudnn, "benchmark")
# Whether float32 convolutions and products may round their operands to 10 bits on a GPU. Reading
# `allow_tf32` raises once `fp32_precision` has been set, and the latter can always be read.
CUDNN_TF32 = _SharedWithTorch(
    "FLAGS_cudnn_allow_tf32", _cudnn, "allow_tf32", lambda: _cudnn.conv.fp32_precision == "tf32"
)
CUBLAS_TF32 = _SharedWithTorch(
    "FLAGS_cublas_allow_tf32", _cublas, "allow_tf32", lambda: _cublas.fp32_precision == "tf32"
)
# Unless it is 0, an embedding's gradient on a GPU is summed in a fixed order, without atomics.
EMBEDDING_DETERMINISTIC = declare("FLAGS_embedding_deterministic", 0)


def _allow_half_sums(is_allowed: bool) -> None:
    _cublas.allow_fp16_reduced_precision_reduction = is_allowed
    _cublas.allow_bf16_reduced_precision_reduction = is_allowed


# PyTorch lets cuBLAS round the parts of a long product to half, where they may also overflow.
HALF_SUMS = declare("FLAGS_gemm_use_half_precision_compute_type", False)
HALF_SUMS.watch(_allow_half_sums)


def kernel_choices() -> tuple[int, ...]:
    """The flags that choose between a GPU's kernels. Code that keeps a choice keys it on this."""
    choosing = CUDNN_TF32, CUBLAS_TF32, HALF_SUMS, CUDNN_DETERMINISTIC, EMBEDDING_DETERMINISTIC
    return tuple(flag.value for flag in choosing)
