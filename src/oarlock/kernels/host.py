"""What this CPU can do, which decides between a tuned kernel and PyTorch's."""

from __future__ import annotations

import functools
import os
import platform
import warnings
from typing import NamedTuple

import torch

from oarlock.core.tally import note_fallback
from oarlock.core.torch_private import enable_amx

_NATIVE_TYPES = (torch.float32, torch.float16, torch.bfloat16)


class Target(NamedTuple):
    """A CPU in LLVM's words. Each feature is an extension's name after a + or a -."""

    triple: str
    cpu: str
    features: tuple[str, ...]


# What `OARLOCK_TARGET` can name. The host must be able to run it.
_LESSER_CPUS = {"x86-64": (), "x86-64-v3": ("+avx2", "+f16c", "+fma")}


@functools.cache
def target() -> Target:
    """What kernels are generated for."""
    try:
        from llvmlite import binding
    except (ImportError, OSError):  # `runs_native_kernels` reports it.
        return Target(platform.machine(), "", ())

    triple = binding.get_process_triple()
    if "windows" in triple:
        triple += "-elf"  # LLVM's loader cannot link the COFF that it would write.
    if chosen := os.environ.get("OARLOCK_TARGET"):
        if chosen not in _LESSER_CPUS:
            raise ValueError(f"OARLOCK_TARGET must be one of {list(_LESSER_CPUS)}, got {chosen!r}")
        return Target(triple, chosen, _LESSER_CPUS[chosen])
    try:
        listed = tuple(binding.get_host_cpu_features().flatten().split(","))
    except RuntimeError:  # LLVM cannot ask every operating system.
        listed = ()
    return Target(triple, binding.get_host_cpu_name(), listed)


@functools.cache
def features() -> frozenset[str]:
    """The instruction-set extensions that the CPU has."""
    return frozenset(each[1:] for each in target().features if each.startswith("+"))


def multiplies_pairs(dtype: torch.dtype) -> bool:
    """Whether the CPU can multiply two such numbers in each 32-bit lane."""
    return dtype is torch.bfloat16 and "avx512bf16" in features()


@functools.cache
def has_matrix_unit() -> bool:
    """Whether the CPU has AMX, and the operating system lets this process use it."""
    return "amx-bf16" in features() and enable_amx()


def is_arm() -> bool:
    return target().triple.startswith(("aarch64", "arm64"))


def is_amd() -> bool:
    return target().cpu.startswith("znver")


def converts_float16() -> bool:
    return is_arm() or "f16c" in features()


def masks_only_words() -> bool:
    """Whether masked moves take no 16-bit elements, and masked stores are slow."""
    return "avx2" in features() and "avx512bw" not in features()


def register_lanes() -> int:
    """How many float32 numbers a vector register holds."""
    return 16 if "avx512f" in features() else 8 if "avx2" in features() else 4


@functools.cache
def runs_native_kernels() -> bool:
    """Whether they are written for this CPU, and this process can load them."""
    if not target().triple.startswith("x86_64") and not (is_arm() and os.name == "posix"):
        return False
    try:
        from oarlock.backends.cpu.native import trial

        trial.run()
    except (ImportError, OSError, RuntimeError) as error:
        message = f"Oarlock's CPU kernels cannot be loaded, so PyTorch's are used: {error}"
        note_fallback(message)
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return False
    return True


def is_plain_buffer(tensor: torch.Tensor) -> bool:
    """Whether a native kernel can treat the tensor as an array at `data_ptr()`."""
    return tensor.is_cpu and tensor.dtype in _NATIVE_TYPES and tensor.is_contiguous()
