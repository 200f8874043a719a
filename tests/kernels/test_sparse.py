import pytest
import torch

from oarlock.kernels.sparse import merged, plain_merged


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("width", [1, 17, 32])
def test_merging_matches_its_twin(dtype, width, two_threads):
    rows, values = torch.randint(9000, [1, 20_000]), torch.randn(20_000, width).to(dtype)
    rows[0, :2], values[:2], values[2] = 5, 60_000, torch.nan
    x = torch.sparse_coo_tensor(rows, values, [10_000, width], check_invariants=True)
    ours, twin = merged(x), plain_merged(x)
    assert ours.is_coalesced() and torch.equal(ours.indices(), twin.indices())
    torch.testing.assert_close(ours.values(), twin.values(), equal_nan=True)
