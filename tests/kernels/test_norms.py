import math

import numpy as np
import pytest
import torch

from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.kernels import norms

SIZES = [0, 1, 15, 16, 17, 0, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 5, 0]
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
both = pytest.mark.parametrize("l2_norms", [norms.l2_norms, norms.plain_l2_norms])


@both
def test_awkward_sizes_and_mixed_dtypes_match_float64(l2_norms, two_threads):
    tensors = [torch.randn(size).to(dtype) for size in SIZES for dtype in DTYPES]
    expected = [np.linalg.norm(each.double().numpy()) for each in tensors]
    result = l2_norms(tensors)
    assert result.dtype is torch.float32
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_an_empty_tensor_and_one_of_two_chunks_are_not_taken_for_one_chunk_each():
    assert norms.l2_norms([torch.ones(0), torch.ones(2 * CHUNK)]).tolist() == [0, 256]


@both
@pytest.mark.parametrize("unit", [1e-30, 1e20, 1e37])
def test_squares_may_leave_the_range_of_float32(l2_norms, unit):
    assert l2_norms([torch.tensor([3 * unit, 4 * unit])]).item() == pytest.approx(
        5 * unit, abs=0, rel=1e-6
    )


@both
def test_finite_elements_never_give_an_infinite_norm(l2_norms):
    assert l2_norms([torch.full([100], 3e38)]).item() == torch.finfo(torch.float32).max


@both
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("position", [0, 16, CHUNK + 2])
def test_one_bad_element_shows_in_its_own_norm(l2_norms, dtype, position):
    tensors = [torch.ones(CHUNK + 3, dtype=dtype) for _ in range(3)]
    tensors[0][position], tensors[2][position] = -math.inf, math.nan
    first, second, third = l2_norms(tensors).tolist()
    assert first == math.inf and math.isfinite(second) and math.isnan(third)


def test_float64_and_strided_tensors_take_the_plain_path():
    strided = torch.arange(10.0)[::3]
    result = norms.l2_norms([strided, torch.tensor([1e200, 1e200], dtype=torch.float64)])
    np.testing.assert_allclose(result, [math.sqrt(126), math.sqrt(2) * 1e200], rtol=1e-14)
