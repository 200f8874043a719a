"""Whether the kernels of `backends.triton` can be used, which is known without importing Triton."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oarlock.core import flags
from oarlock.core.errors import warn_of_fallback

DEVICE_TYPES = ("cuda", "xpu")
_FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@functools.cache
def _is_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


def serves(device: torch.device) -> bool:
    return device.type in DEVICE_TYPES and flags.USE_TRITON.value and _is_installed()


def is_plain_buffer(tensor: torch.Tensor, device: torch.device) -> bool:
    """Whether a kernel on `device` can treat the tensor as an array at `data_ptr()`."""
    return tensor.device == device and tensor.dtype in _FLOAT_TYPES and tensor.is_contiguous()


@contextmanager
def or_giving_up() -> Iterator[None]:
    """For a block that changes no state. If it fails, the plain twins serve from then on."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        flags.USE_TRITON.set(False)
        warn_of_fallback(
            "Oarlock's Triton kernels failed, so slower ones in plain PyTorch take over, "
            f"with the same results up to rounding. {type(error).__name__}: {error}"
        )
