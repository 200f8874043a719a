import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.kernels.sparse import merged, plain_merged
from support.capturing import captured


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("width", [1, 17, 32])
def test_merging_matches_its_twin(dtype, width, two_threads):
    rows, values = torch.randint(9000, [1, 20_000]), torch.randn(20_000, width).to(dtype)
    rows[0, :2], values[:2], values[2] = 5, 60_000, torch.nan
    x = torch.sparse_coo_tensor(rows, values, [10_000, width], check_invariants=True)
    ours, twin = merged(x), plain_merged(x)
    assert ours.is_coalesced() and torch.equal(ours.indices(), twin.indices())
    torch.testing.assert_close(ours.values(), twin.values(), equal_nan=True)


@pytest.mark.parametrize("ids", [[[3]], np.arange(2000).reshape(100, 20) % 1500])
def test_a_captured_step_merges_rows_from_the_seed(ids):
    def trained(wrap):
        paddle.seed(0)
        table = paddle.nn.Embedding(1 << 18, 16, sparse=True)
        clip = paddle.nn.ClipGradByGlobalNorm(0.1)
        optimizer = paddle.optimizer.Adam(
            0.1, parameters=table.parameters(), grad_clip=clip, lazy_mode=True
        )

        @wrap
        def step(ids):
            table(ids).sin().sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        for _ in range(3):
            step(paddle.to_tensor(ids))
        return table.weight.numpy(), step

    (ours, step), (eager, _) = trained(captured), trained(lambda step: step)
    np.testing.assert_allclose(ours, eager, atol=1e-5)
    assert "merged_rows" in str(step.concrete_program)
