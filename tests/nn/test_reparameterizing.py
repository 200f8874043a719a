"""Weight norm, spectral norm, and parameters as a vector."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.nn import utils


def train(paddle, norm, capture=False):
    """Two calls before each backward, as a GAN's discriminator makes."""
    rng = np.random.default_rng(0)
    layer = getattr(paddle.nn.utils, norm)(paddle.nn.Conv1D(2, 3, 2))
    for each in layer.state_dict().values():
        each.set_value(np.float32(rng.normal(size=list(each.shape))))
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters())
    model = paddle.jit.to_static(layer, full_graph=True) if capture else layer
    for batch in np.float32(rng.normal(size=(3, 2, 4, 2, 5))):
        real, fake = (model(paddle.to_tensor(each)) for each in batch)
        (real.square().mean() - fake.mean()).backward()
        optimizer.step()
        optimizer.clear_grad()
    return dict(layer.state_dict())


@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
def test_training_matches_paddle_eagerly_and_captured(same_as_paddle, norm):
    same_as_paddle(train, norm, rtol=1e-4, atol=1e-5)
    eager, captured = train(paddle, norm), train(paddle, norm, capture=True)
    for key, each in eager.items():
        np.testing.assert_allclose(captured[key].numpy(), each.numpy(), 1e-5, 1e-6)


@pytest.mark.parametrize("dim", [0, 1, None])
def test_adding_and_removing_weight_norm_keep_the_weight(dim):
    layer = nn.Linear(3, 2)
    layer.weight.detach()[0] = 0.0
    before = layer.weight.numpy()
    np.testing.assert_allclose(utils.weight_norm(layer, dim=dim).weight.numpy(), before, 1e-6)
    np.testing.assert_allclose(utils.remove_weight_norm(layer).weight.numpy(), before, 1e-6)
    assert list(layer.state_dict()) == ["bias", "weight"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_derives_its_weight_from_its_own_parameters(duplicate):
    layer = utils.weight_norm(nn.Linear(3, 2))
    twin = duplicate(layer)
    twin.weight_g.set_value(layer.weight_g * 2)
    np.testing.assert_allclose(twin.weight.numpy(), layer.weight.numpy() * 2)


def test_spectral_norm_divides_by_the_largest_singular_value(rng):
    weight = paddle.to_tensor(rng.normal(size=(4, 3, 2)), stop_gradient=False)
    result = nn.SpectralNorm([4, 3, 2], 1, 200, dtype="float64")(weight)
    result[0, 0, 0].backward()

    def exact(array):
        return array / np.linalg.norm(array.swapaxes(0, 1).reshape(3, -1), 2)

    point, step = weight.numpy(), rng.normal(size=(4, 3, 2)) * 1e-6
    np.testing.assert_allclose(result.numpy(), exact(point))
    change = (exact(point + step) - exact(point - step))[0, 0, 0] / 2
    assert (weight.grad.numpy() * step).sum() == pytest.approx(change, rel=1e-5, abs=0)


def test_misuse_is_refused_and_changes_nothing():
    layer = utils.weight_norm(nn.Linear(3, 2))
    with pytest.raises(RuntimeError, match="already"):
        utils.spectral_norm(layer)
    with pytest.raises(AttributeError, match="computed"):
        layer.weight = paddle.ones([3, 2])
    with pytest.raises(ValueError, match="no parameter 'kernel'"):
        utils.weight_norm(layer, "kernel")
    with pytest.raises(ValueError, match="out of range"):
        utils.weight_norm(layer, "bias", dim=1)
    with pytest.raises(ValueError, match="n_power_iterations"):
        utils.spectral_norm(layer, "bias", 0, dim=0)
    with pytest.raises(ValueError, match="no weight norm"):
        utils.remove_weight_norm(layer, "bias")
    with pytest.raises(ValueError, match=r"\[11\]"):
        utils.vector_to_parameters(paddle.ones([10]), layer.parameters())
    assert list(layer.state_dict()) == ["bias", "weight_v", "weight_g"]
    assert not layer.bias.numpy().any()


def test_vectors_match_paddle(same_as_paddle):
    def run(paddle):
        parameters = paddle.nn.Linear(3, 2).parameters()
        paddle.nn.utils.vector_to_parameters(paddle.arange(8, dtype="float32"), parameters)
        vector = paddle.nn.utils.parameters_to_vector(parameters)
        return parameters, vector, vector.stop_gradient

    same_as_paddle(run)


@pytest.mark.parametrize("is_removed", [False, True])
def test_weight_norm_after_decorate_keeps_updates_that_half_would_lose(is_removed):
    layer = paddle.nn.Linear(2, 2, paddle.nn.initializer.Constant(1.0), False)
    paddle.amp.decorate(layer, level="O2", dtype="bfloat16", master_grad=True)
    paddle.nn.utils.weight_norm(layer)
    weight = paddle.nn.utils.remove_weight_norm(layer).weight if is_removed else layer.weight_v
    optimizer = paddle.optimizer.SGD(2**-10, [weight])
    for _ in range(8):
        weight.sum().backward()
        assert weight.grad.dtype == paddle.float32
        optimizer.step()
        optimizer.clear_grad()
    assert weight.tolist() == [[1 - 2**-7] * 2] * 2


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_recurrent_weight_is_normalised_in_its_cell(norm):
    lstm = nn.LSTM(4, 5)
    with pytest.raises(ValueError, match=r"normalise 'weight_hh' of its sublayer '0\.cell'"):
        norm(lstm, "weight_hh_l0")
    cell, x = norm(lstm[0].cell, "weight_hh"), paddle.randn([2, 3, 4])
    found = lstm(x)[0]
    found.sum().backward()
    assert all(each.grad is not None for each in cell.parameters())
    if norm is nn.utils.spectral_norm:
        for _ in range(30):
            lstm(x)
        assert np.linalg.norm(cell.weight_hh.numpy(), 2) == pytest.approx(1, abs=0.02)
