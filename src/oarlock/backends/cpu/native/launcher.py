"""Runs every native kernel, on as many threads as PyTorch uses.

PyTorch's OpenMP threads spin for a while after each op, and threads of our own would compete with
them for the cores. So a job runs on that same team where it can be found.
"""

from __future__ import annotations

import array
import ctypes
import functools
import threading
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch

from oarlock.backends.cpu.native.jit import Kernel
from oarlock.core.torch_private import extension_path
from oarlock.kernels import forking

# Below this many elements, waking a second thread takes longer than it saves.
_SERIAL_ELEMENTS = 1 << 16


def words(*values: float, layout: str = "q") -> bytes:
    """Values as a kernel reads them, eight bytes each: int64, or float64 for the layout 'd'."""
    return array.array(layout, values).tobytes()


class Runner(Protocol):
    """Where a host function sends its kernels: to `IMMEDIATE`, or to a trace that keeps them."""

    def address(self, tensor: torch.Tensor, /) -> int: ...

    def empty(self, shape: Sequence[int], dtype: torch.dtype, /) -> torch.Tensor: ...

    def launch(
        self,
        kernel: Kernel,
        arguments: bytes,
        *,
        tasks: int,
        elements: int = 0,
        writes: Sequence[torch.Tensor] = (),
    ) -> None: ...


def launch(
    kernel: Kernel,
    arguments: bytes,
    *,
    tasks: int,
    elements: int = 0,
    writes: Sequence[torch.Tensor] = (),
) -> None:
    """Runs tasks 0 to `tasks` - 1, which touch about `elements` elements in all.

    `writes` lists the existing tensors that the kernel changes. Autograd must hear of them, or a
    write between forward and backward would silently corrupt the gradients.
    """
    memory = array.array("q", (0, tasks))
    memory.frombytes(arguments)
    job = memory.buffer_info()[0]
    if writes:
        torch.autograd.graph.increment_version(writes)
    run_job(kernel, job, 1 if elements < _SERIAL_ELEMENTS else tasks)


def run_job(kernel: Kernel, job: int, most_threads: int) -> None:
    """Runs the job that is laid out at the address `job`, and returns when all of it is done."""
    threads = min(torch.get_num_threads(), most_threads)
    if threads < 2 or forking.is_forked_child():
        kernel.worker(job)
    elif run_on_team := openmp_team():
        # The full team, always: a smaller one makes OpenMP end threads and start them again.
        run_on_team(kernel.worker, job, torch.get_num_threads(), 0)
    else:
        _run_on_new_threads(kernel, job, threads)


_NUMPY_TYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.int64: np.int64}


class _Immediate:
    address: Any = staticmethod(torch.Tensor.data_ptr)
    launch: Any = staticmethod(launch)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        if dtype in _NUMPY_TYPES:  # Quicker than PyTorch, which counts in a small model's step.
            return torch.from_numpy(np.empty(shape, _NUMPY_TYPES[dtype]))
        return torch.empty(shape, dtype=dtype, device="cpu")


IMMEDIATE: Runner = _Immediate()


@functools.cache
def openmp_team() -> Any:
    """`GOMP_parallel` of the runtime that PyTorch uses, or None."""
    try:
        entry = ctypes.CDLL(extension_path()).GOMP_parallel
    except (OSError, AttributeError):
        return None
    entry.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    entry.restype = None
    return entry


def _run_on_new_threads(kernel: Kernel, job: int, count: int) -> None:
    helpers = [threading.Thread(target=kernel.worker, args=(job,)) for _ in range(count - 1)]
    for helper in helpers:
        helper.start()
    try:
        kernel.worker(job)
    finally:
        for helper in helpers:
            helper.join()
