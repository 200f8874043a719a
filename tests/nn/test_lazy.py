import copy
import pickle

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn


@pytest.fixture
def runs():
    """The shapes that the layer's initialiser has run on."""
    return []


@pytest.fixture
def layer(runs):
    def initializer(parameter):
        runs.append(parameter.shape)
        nn.initializer.Constant(2.0)(parameter)

    with paddle.LazyGuard():
        return nn.Linear(3, 2, initializer, paddle.ParamAttr(trainable=False))


def test_a_lazy_model_can_be_described_however_large_it_is():
    with paddle.LazyGuard():
        model = nn.Sequential(nn.Embedding(2**24, 2**24, padding_idx=0), nn.Linear(2**24, 2**24))
    weight = model.state_dict()["1.weight"]
    assert (weight.size, weight.dtype, weight.trainable) == (2**48, paddle.float32, True)
    assert "in_features" in repr(model) and not weight._is_initialized()
    assert nn.Linear(1, 1).weight._is_initialized()


def test_initialize_runs_the_initializer_once(layer, runs):
    layer.weight.initialize()
    layer.weight.initialize()
    assert runs == [[3, 2]] and layer.weight.tolist() == [[2.0] * 2] * 3
    assert type(layer.weight) is nn.Parameter


def test_loading_skips_the_initializer(layer, runs):
    with pytest.raises(ValueError, match="shape"):
        layer.weight.set_value(np.ones(2, "float32"))
    layer.set_state_dict({"weight": paddle.ones([3, 2]), "bias": paddle.ones([2])})
    assert layer(paddle.ones([3])).tolist() == [4.0, 4.0] and not runs


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer,
        copy.deepcopy,
        lambda layer: layer.to(dtype="float64").to(dtype="float32"),
    ],
)
def test_first_use_initializes(layer, use):
    model = use(layer)
    result = model(paddle.ones([1, 3]))
    result.backward()
    assert result.tolist() == [[6.0, 6.0]] and model.bias.grad is None
    assert model.weight.grad.tolist() == [[1.0] * 2] * 3


def test_a_lazy_parameter_pickles_with_its_values(layer):
    assert pickle.loads(pickle.dumps(layer.weight)).tolist() == [[2.0] * 2] * 3


def test_the_padding_row_of_a_lazy_embedding_is_zero():
    with paddle.LazyGuard():
        table = nn.Embedding(2, 1, 1, weight_attr=nn.initializer.Constant(3.0))
    assert table.weight.tolist() == [[3.0], [0.0]]
