"""Programs on the GPU's back end, forward and backward, against eager mode and float64."""

import numpy as np
import pytest

import oarlock as paddle
from support.fusing import EPSILON, as_array, flags, outcome, watching
from support.gpu_programs import PROGRAMS
from support.interpreting import watching_memory

pytest.importorskip("triton")


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


@pytest.fixture(autouse=True)
def without_tf32():
    with flags(cudnn_allow_tf32=False):
        yield


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_all_launches_and_is_within_a_few_roundings(name):
    program = PROGRAMS[name]
    function, arrays, dtype = program.function, program.arrays(), program.dtype
    with watching() as (kernels, alone), watching_memory():
        found = outcome(captured(function), arrays, dtype)
    assert kernels and set(alone) - {"reshape", "transpose", "sum_to"} == set(program.library)
    eager, exact = outcome(function, arrays, dtype), outcome(function, arrays, dtype, "float64")
    roundings = 32 if dtype == "float32" else 4  # Its sums round too.
    for at, (ours, twin, wide) in enumerate(zip(found, eager, exact, strict=True)):
        assert (ours.dtype, ours.shape) == (twin.dtype, twin.shape)
        tolerance = roundings * EPSILON[dtype] * np.abs(as_array(wide)).max()
        np.testing.assert_allclose(as_array(ours), as_array(wide), 0, tolerance, err_msg=str(at))
