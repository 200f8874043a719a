"""Products of operands that lie in memory in every way, on each inner loop.

The numbers are small integers, so a right sum is exact in any order.
"""

import contextlib

import numpy as np
import pytest
import torch

from oarlock.backends.cpu.backend import CPU
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.trace import Trace
from support.fusing import scattered
from support.half_arithmetic import multiplying_pairs

SIZES = [1, 2, 3, 6, 8, 15, 16, 17, 32, 33, 48]
LONG_SIZES = [290, 641, 705]  # Beyond one tile, and beyond one block of depth.


@pytest.fixture(params=["float32", "float16", "bfloat16", "bfloat16 in pairs", "bfloat16 on AMX"])
def dtype(request):
    name, _, way = request.param.partition(" ")
    with multiplying_pairs(way == "on AMX") if way else contextlib.nullcontext():
        yield getattr(torch, name)


def product(left, right, depth_axes=1):
    trace = Trace(CPU)
    sums = trace.product(trace.input(left), trace.input(right), depth_axes)
    return Schedule(trace, [sums])


def sizes(rng, most_axes):
    if rng.random() < 0.15:
        return [int(rng.choice(LONG_SIZES))]
    return rng.choice(SIZES, rng.integers(1, most_axes + 1)).tolist()


def test_a_product_reads_its_operands_and_nothing_else(dtype, rng):
    spoiled = torch.full([300, 640], np.nan, dtype=dtype)
    spoil_scratch = product(spoiled, spoiled.T)
    for _ in range(150):
        rows, depth, columns = sizes(rng, 2), sizes(rng, 2), sizes(rng, 1)
        left, right = scattered(rng, rows + depth, dtype), scattered(rng, depth + columns, dtype)
        # An infinity at the edge turns into NaN if padding repeats it.
        left[(-1,) * left.ndim] = right[(-1,) * right.ndim] = rng.choice([1, np.inf])
        run = product(left, right, len(depth))
        spoil_scratch([spoiled, spoiled.T])
        expected = torch.tensordot(left.double(), right.double(), len(depth)).numpy()
        np.testing.assert_array_equal(
            run([left, right])[0].numpy(), expected, f"{left.stride()} by {right.stride()}"
        )


def test_pytorchs_products_can_take_turns_with_ours(dtype, rng):
    x = torch.from_numpy(rng.integers(-1, 2, [96, 96])).to(dtype)
    run, expected = product(x, x), x.double() @ x.double()
    for _ in range(3):
        assert torch.equal((x[:5] @ x).double(), expected[:5])
        assert torch.equal(run([x, x])[0].double(), expected)
