"""Runs a function as fused kernels, beside PyTorch's own kernels in float64."""

import contextlib

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.compiler import codegen, regions
from oarlock.core import timing
from oarlock.fusion import arena, schedule

# The gap from 1 to the next number.
EPSILON = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@contextlib.contextmanager
def flags(**values):
    named = {f"FLAGS_{name}": value for name, value in values.items()}
    before = paddle.get_flags(list(named))
    paddle.set_flags(named)
    try:
        yield
    finally:
        paddle.set_flags(before)


@contextlib.contextmanager
def watching():
    """Yields the names of the kernels that programs launch, and of the ops that they run alone."""
    kernels, alone = [], []

    def noting(kernel, op):
        return lambda *arguments: (alone.append(op.definition.name), kernel(*arguments))[1]

    def calling(library, arena, arrays, observer, call=schedule._Library.__call__):
        alone.append(regions.name_of(library.call.labels))
        return call(library, arena, arrays, None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule._Library, "__call__", calling)
        patch.setattr(regions, "_report", lambda ops, *_: kernels.append(regions.name_of(ops)))
        patch.setattr(codegen, "_timed", noting)
        patch.setattr(timing, "listeners", [lambda span: None])
        yield kernels, alone


def spoil_arena():
    """Whatever a kernel reads before it is written is then NaN."""
    from oarlock.backends.cpu.backend import CPU  # A GPU's tests must not need LLVM.

    arena.give_back(CPU, arena.take(CPU, 1 << 22).fill_(0xFF))


def scattered(rng, shape, dtype):
    """Its axes are in any order, some with gaps, and whatever lies between or beyond is NaN."""
    order = rng.permutation(len(shape))
    steps, margins = rng.choice([1, 2], len(shape), p=[0.9, 0.1]), rng.choice([0, 3], len(shape))
    whole = torch.full([shape[at] * steps[at] + margins[at] for at in order], np.nan, dtype=dtype)
    picked = tuple(slice(0, size * step, step) for size, step in zip(shape, steps, strict=True))
    view = whole.permute(np.argsort(order).tolist())[picked]
    return view.copy_(torch.from_numpy(rng.integers(-4, 5, shape)))


def as_array(x):
    return x.astype("float64").numpy()


def outcome(function, arrays, dtype, compute=None):
    """The result, and its gradients for a fixed seed. The inputs are first rounded to `dtype`."""
    inputs = [paddle.to_tensor(each) for each in arrays]
    floats = [at for at, each in enumerate(inputs) if each.dtype.is_floating_point]
    for at in floats:
        inputs[at] = inputs[at].astype(dtype).astype(compute or dtype).detach()
        inputs[at].stop_gradient = False
    paddle.seed(0)
    result = function(*inputs)
    seed = np.random.default_rng(1).uniform(-1, 1, result.shape)
    seed = paddle.to_tensor(seed).astype(dtype).astype(result.dtype)
    return [result, *paddle.grad(result, [inputs[at] for at in floats], seed)]


def fused_outcome(function, arrays, dtype):
    """Fails if any op of either pass is left to PyTorch."""
    static = paddle.jit.to_static(function, full_graph=True)
    with flags(fusion_min_elements=0):
        with watching() as (kernels, alone):
            stepped = outcome(static, arrays, dtype)
        spoil_arena()
        found = outcome(static, arrays, dtype)
    assert kernels and set(alone) <= {"reshape", "transpose", "draw_kept"}
    for ours, again in zip(found, stepped, strict=True):
        np.testing.assert_array_equal(as_array(ours), as_array(again))
    return found


def assert_fuses(function, arrays, dtype, roundings=4):
    """Each array is within a few roundings, at its own scale, of float64 and of eager mode."""
    found = fused_outcome(function, arrays, dtype)
    eager, exact = outcome(function, arrays, dtype), outcome(function, arrays, dtype, "float64")
    roundings *= 8 if dtype == "float32" else 1  # Its sums round too.
    for at, (ours, twin, wide) in enumerate(zip(found, eager, exact, strict=True)):
        assert (ours.dtype, ours.shape) == (twin.dtype, twin.shape)
        tolerance = roundings * EPSILON[dtype] * max(np.abs(as_array(wide)).max(), 1e-3)
        for reference, slack in ((wide, 1), (twin, 2)):
            np.testing.assert_allclose(
                as_array(ours), as_array(reference), 0, slack * tolerance, err_msg=f"array {at}"
            )
