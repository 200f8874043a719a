import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.incubate.nn import functional
from support.real_paddle import plain


@pytest.mark.parametrize("rows", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("weights", ["float32", "bfloat16"])
def test_the_extended_rms_norm_has_its_weights_dtype(rows, weights):
    paddle.seed(0)
    x, scale = (paddle.randn([3, 5, 64]) * 300).astype(rows), paddle.randn([64]).astype(weights)
    x.stop_gradient = scale.stop_gradient = False
    seed = paddle.randn(x.shape)
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        result, inverse = functional.fused_rms_norm_ext(x, scale, 1e-6)
    result.astype("float32").backward(seed)
    a, b = (torch.tensor(each.double().numpy(), requires_grad=True) for each in (x, scale))
    expected = torch.nn.functional.rms_norm(a, [64], b, 1e-6)
    expected.backward(torch.tensor(seed.numpy()))
    assert result.dtype is scale.dtype and inverse.dtype is paddle.float32
    tolerance = 1e-5 if rows == weights == "float32" else 2e-2
    pairs = [(result, expected), (x.grad, a.grad), (scale.grad, b.grad)]
    for got, want in [*pairs, (inverse, a.square().mean(-1).rsqrt())]:
        want = want.detach().numpy()
        np.testing.assert_allclose(got.double().numpy(), want, atol=tolerance * abs(want).max())


def test_the_fast_layer_norm_gives_each_rows_statistics():
    x, scale, bias = (np.random.default_rng(0).normal(size=x) for x in ([2, 3, 8], 8, 8))
    got = functional.fast_ln(*map(paddle.to_tensor, (x, scale, bias)))
    mean, inverse = x.mean(-1), (x.var(-1) + 1e-5) ** -0.5
    result = (x - mean[..., None]) * inverse[..., None] * scale + bias
    for each, want in zip(got, (result, mean, inverse), strict=True):
        np.testing.assert_allclose(each.numpy(), want, atol=1e-9)


def test_the_fast_layer_norm_takes_sizes_that_are_not_known_yet():
    spec = [paddle.static.InputSpec([None, None, 4])]
    scale, x = paddle.ones([4]), paddle.arange(24.0).reshape([2, 3, 4])
    means = paddle.jit.to_static(
        lambda x: functional.fast_ln(x, scale, scale)[1], spec, full_graph=True
    )
    np.testing.assert_allclose(means(x), x.numpy().mean(-1), 1e-6)


def test_a_bias_and_an_activation():
    x, bias = torch.randn(3, 8), torch.randn(8)
    (first, second), f = (x + bias).chunk(2, -1), torch.nn.functional
    expected = {"gelu": f.gelu(x + bias), "relu": f.relu(x + bias)}
    expected |= {"geglu": f.gelu(first) * second, "swiglu": f.silu(first) * second}
    given = [paddle.to_tensor(each.numpy()) for each in (x, bias)]
    for name, want in expected.items():
        np.testing.assert_allclose(
            functional.fused_bias_act(*given, act_method=name), want, 1e-5, 1e-6
        )
    with pytest.raises(NotImplementedError, match="quantisation"):
        functional.fused_bias_act(*given, smooth=given[1])


def balancing(paddle):
    f, rng, results = paddle.incubate.nn.functional, np.random.default_rng(0), []
    # Paddle has no CPU kernels for these, but plain forms beside them.
    count, balance = (
        each.__globals__.get(f"math_{each.__name__}", each)
        for each in (f.int_bincount, f.cal_aux_loss)
    )
    own, everyones = (paddle.to_tensor(rng.random(size) < 0.7) for size in (12, 30))
    for masks in [(None, None), (own, None), (own, own), (own, everyones)]:
        chances = paddle.to_tensor(rng.random([12, 4]), "float32", stop_gradient=False)
        sent = count(chances.topk(2)[1].flatten(), 0, 4, paddle.int64)
        found = balance(chances, sent, *masks, 4, masks[1] is None, 2, 1e-6)
        found[0].backward()
        results += [sent, *found, chances.grad]
    return results


def test_the_balancing_loss_is_paddles(real_paddle):
    for got, want in zip(plain(balancing(paddle)), real_paddle(balancing), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, strict=True)
