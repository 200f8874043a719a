"""What libraries call around a decoding loop and its export."""

import math

import numpy as np
import pytest

import oarlock as paddle
from support.graphs import building


@pytest.mark.parametrize("is_captured", [False, True])
def test_top_p_sampling_draws_from_the_nucleus(is_captured):
    def draw(x, ps, threshold=None):
        return paddle.tensor.top_p_sampling(x, ps, threshold)

    paddle.seed(0)
    draw = paddle.jit.to_static(draw, full_graph=True) if is_captured else draw
    row, rows = np.float32([0.1, 0.5, 0.15, 0.25]), 4000
    x = paddle.to_tensor(np.tile(row, (rows, 1)))
    for p, least, kept in [(0.7, 0, [1, 3]), (0, 0, [1]), (1, 0.12, [1, 2, 3]), (1, 0.9, [1])]:
        limits = paddle.full([rows, 1], p, "float32"), paddle.full([rows], least, "float32")
        scores, ids = (each.numpy() for each in draw(x, *limits))
        np.testing.assert_array_equal(scores, row[ids])
        shares = np.bincount(ids[:, 0], minlength=4) / rows
        assert shares.nonzero()[0].tolist() == kept
        np.testing.assert_allclose(shares[kept], row[kept] / row[kept].sum(), atol=0.03)


def test_top_p_sampling_with_a_seed_and_the_top():
    x, ps = paddle.rand([50, 9]).softmax(-1), paddle.ones([50])
    first, second = (x.top_p_sampling(ps, seed=0, k=2, return_top=True) for _ in range(2))
    assert first[1].tolist() == second[1].tolist()
    assert [each.tolist() for each in first[2:]] == [each.tolist() for each in x.topk(2)]


def test_only_an_eager_layer_is_saved_from_static_mode(tmp_path):
    layer, x, path = paddle.nn.Linear(2, 3), paddle.rand([1, 2]), str(tmp_path / "model")
    spec = [paddle.static.InputSpec([None, 2])]
    with building():
        paddle.jit.save(layer, path, spec)
        with pytest.raises(RuntimeError, match="save_inference_model"):
            paddle.jit.save(paddle.nn.Linear(2, 3), path, spec)
    np.testing.assert_allclose(paddle.jit.load(path)(x).numpy(), layer(x).numpy(), 1e-6)


def test_a_growing_cache_is_exported_under_the_old_guard(tmp_path):
    def decode(x):
        cache = paddle.zeros([x.shape[0], 0])
        paddle.jit.api.set_dynamic_shape(cache, [-1, -1])
        while cache.sum() < 5:
            cache = paddle.concat([cache, x + cache.shape[1]], 1)
        return cache

    paddle.jit.ignore_module([math])
    with paddle.pir_utils.OldIrGuard():
        assert not (paddle.in_dynamic_mode() or paddle.framework.use_pir_api())
        captured = paddle.jit.to_static(decode, [paddle.static.InputSpec([None, 1])])
        with pytest.warns(match="always saved as .json"):
            paddle.jit.save(captured, str(tmp_path / "model"))
    assert paddle.in_dynamic_mode()
    assert paddle.framework.use_pir_api()
    assert paddle.jit.load(str(tmp_path / "model"))(paddle.ones([1, 1])).tolist() == [[1, 2, 3]]
