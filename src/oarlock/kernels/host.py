"""What this CPU can do, which decides between a tuned kernel and PyTorch's."""

from __future__ import annotations

import functools
import platform

import torch

_NATIVE_TYPES = (torch.float32, torch.float16, torch.bfloat16)
# LLVM's names for the extensions with which PyTorch's half products beat its float32 ones.
_HALF_ARITHMETIC = {
    torch.bfloat16: {"avx512bf16", "amx-bf16", "bf16"},
    torch.float16: {"amx-fp16"},
}


@functools.cache
def features() -> frozenset[str]:
    """The instruction-set extensions that the CPU has."""
    from llvmlite import binding

    try:
        return frozenset(name for name, has in binding.get_host_cpu_features().items() if has)
    except RuntimeError:  # LLVM cannot ask every operating system.
        return frozenset()


def has_half_arithmetic(half: torch.dtype) -> bool:
    return not features().isdisjoint(_HALF_ARITHMETIC[half])


@functools.cache
def runs_native_kernels() -> bool:
    """Without instructions that convert float16, generated code would need a C runtime."""
    return platform.machine().lower() in ("aarch64", "arm64") or "f16c" in features()


def is_plain_buffer(tensor: torch.Tensor) -> bool:
    """Whether a native kernel can treat the tensor as an array at `data_ptr()`."""
    return tensor.is_cpu and tensor.dtype in _NATIVE_TYPES and tensor.is_contiguous()
