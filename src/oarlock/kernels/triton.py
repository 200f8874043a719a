"""Whether the kernels of `backends.triton` can be used. Triton is imported only for a GPU."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Hashable

import torch

from oarlock.core import flags
from oarlock.core.errors import warn_of_fallback

DEVICE_TYPES = ("cuda", "xpu")
_FLOAT_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_verdicts: dict[tuple[Hashable, torch.device], bool] = {}


@functools.cache
def _is_installed() -> bool:
    if importlib.util.find_spec("triton") is None:
        return False
    try:
        importlib.import_module("oarlock.backends.triton.launcher")
    except Exception as error:
        warn_of_fallback(
            "Triton cannot be loaded, so slower code in plain PyTorch takes its place. "
            f"{type(error).__name__}: {error}"
        )
        return False
    return True


def serves(device: torch.device) -> bool:
    return device.type in DEVICE_TYPES and flags.USE_TRITON.value and _is_installed()


def is_plain_buffer(tensor: torch.Tensor, device: torch.device) -> bool:
    """Whether a kernel on `device` can treat the tensor as an array at `data_ptr()`."""
    return tensor.device == device and tensor.dtype in _FLOAT_TYPES and tensor.is_contiguous()


def is_sound(kernel: Hashable, name: str, device: torch.device, trial: Callable[[], None]) -> bool:
    """Whether a kernel may be used. The first time, `trial` runs it without changing any state.

    If that raises, plain ops serve in this kernel's place from then on, and in no other's.
    """
    if (verdict := _verdicts.get((kernel, device))) is not None:
        return verdict
    # A trial waits for the device, which a graph that is being captured cannot.
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return False
    try:
        with torch.no_grad():
            trial()
    except torch.OutOfMemoryError:
        return False  # It is tried again next time.
    except Exception as error:
        _verdicts[kernel, device] = False
        warn_of_fallback(
            f"the Triton kernel {name} failed, so slower code in plain PyTorch takes its place, "
            f"with the same results up to rounding. {type(error).__name__}: {error}"
        )
    return _verdicts.setdefault((kernel, device), True)


def compare(count_wrong: Callable[[], int]) -> None:
    """For a trial. The function counts the results that are not those of the plain ops."""
    if flags.COMPARE_TRITON.value and (wrong := count_wrong()):
        raise ArithmeticError(f"{wrong} of its first results differ from the plain ops'")


def count_apart(found: torch.Tensor, expected: torch.Tensor, slack: torch.Tensor | float) -> int:
    """How many are further apart than `slack`, or are not alike in being finite."""
    is_near = (found.float() - expected.float()).abs() <= slack
    return int((~is_near & (found.isfinite() | expected.isfinite())).sum())
