"""Selects the GPU's back end for tensors on the CPU, where Triton's interpreter runs its kernels.

    with on_triton():
        paddle.jit.to_static(function, full_graph=True)(x)

`tests/conftest.py` sets `TRITON_INTERPRET` where there is no GPU. Every test in `tests/gpu` runs
inside such a block. A kernel that fails its trial warns, which is an error in the tests.
"""

import collections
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
            _keep_masks_boolean(patch)
        yield


@contextlib.contextmanager
def watching_memory():
    """Fails a sweep that would race on a GPU, or that strays from its buffers.

    The interpreter runs programs one after another, and each as one thread, so neither would show.
    """
    from triton.runtime.interpreter import InterpreterBuilder as Builder

    from oarlock.backends.triton.sweeps import SweepJob

    events = []  # The program, the kind, and the addresses.

    def noting(kind, method, mask_at):
        def call(builder, *arguments):
            if kind == "barrier":
                events.append((builder.grid_idx[0], kind, None))
            else:
                addresses, mask = np.broadcast_arrays(arguments[0].data, arguments[mask_at].data)
                events.append((builder.grid_idx[0], kind, addresses[mask.astype(bool)].tolist()))
            return method(builder, *arguments)

        return call

    def checked(job, form, memory, launch=SweepJob._launch):
        events.clear()
        launch(job, form, memory)
        for kind, buffers in (
            ("load", job.sweep.reads + job.sweep.writes),
            ("store", job.sweep.writes),
        ):
            used = np.array([x for _, each, found in events if each == kind for x in found])
            spans = [(memory.address(each), each.size) for each in buffers]
            assert np.any([(used >= x) & (used < x + size) for x, size in spans], 0).all(), kind
        _check_order(events)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Builder, "create_masked_load", noting("load", Builder.create_masked_load, 1))
        patch.setattr(
            Builder, "create_masked_store", noting("store", Builder.create_masked_store, 2)
        )
        patch.setattr(Builder, "create_barrier", noting("barrier", Builder.create_barrier, 0))
        patch.setattr(SweepJob, "_launch", checked)
        yield


def _check_order(events):
    owners, since_barrier = {}, collections.defaultdict(set)
    for program, kind, addresses in events:
        if kind == "barrier":
            since_barrier[program].clear()
        elif kind == "load":
            since_barrier[program].update(addresses)
        else:
            assert len(set(addresses)) == len(addresses), "two lanes store to one address"
            assert since_barrier[program].isdisjoint(addresses), "a store may overtake a load"
            assert all(owners.setdefault(x, program) == program for x in addresses), "two writers"
    for program, kind, addresses in events:
        if kind == "load":
            assert all(owners.get(x, program) == program for x in addresses), "a racing load"


def _check_no_overflows(patch):
    """The interpreter is not told a kernel's options, and this one takes half of its time."""
    from triton.runtime.interpreter import interpreter_builder as builder

    patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))


def _keep_masks_boolean(patch):
    """The interpreter spreads a comparison of two scalars as integers, which 3.9 then refuses."""
    from triton.runtime.interpreter import InterpreterBuilder as Builder

    def load(builder, pointers, mask, *rest, original=Builder.create_masked_load):
        mask.data = mask.data.astype(bool)
        return original(builder, pointers, mask, *rest)

    patch.setattr(Builder, "create_masked_load", load)
