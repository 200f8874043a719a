"""Selects the GPU's back end for tensors on the CPU, where Triton's interpreter runs its kernels.

    with on_triton():
        paddle.jit.to_static(function, full_graph=True)(x)

`tests/conftest.py` sets `TRITON_INTERPRET` where there is no GPU. Every test in `tests/gpu` runs
inside such a block. A kernel that fails its trial warns, which is an error in the tests.
"""

import contextlib
import dataclasses

import numpy as np
import pytest
import torch

from oarlock.core import flags
from oarlock.kernels import host, triton


@contextlib.contextmanager
def on_triton(device_type="cpu"):
    """Tensors of any size fuse. The interpreter computes masked lanes too, so NumPy is hushed."""
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(host, "runs_native_kernels", lambda: False)
        patch.setattr(triton, "DEVICE_TYPES", (device_type,))
        patch.setattr(flags.USE_TRITON, "value", True)
        patch.setattr(flags.FUSION_MIN_ELEMENTS, "value", 1)
        if triton.serves(torch.device(device_type)):
            _check_no_overflows(patch)
        yield


def _check_no_overflows(patch):
    """The interpreter is not told a kernel's options, and this one takes half of its time."""
    from triton.runtime.interpreter import interpreter_builder as builder

    patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
