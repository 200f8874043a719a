"""What Paddle's layers took over from PyTorch's."""

import pickle

import pytest

import oarlock as paddle
from oarlock import nn


def test_methods_match_paddle(same_as_paddle):
    def run(paddle):
        nn = paddle.nn
        model = nn.Sequential(nn.ModuleList(modules=[nn.Linear(1, 1)]), nn.BatchNorm1D(1))
        model.register_buffer("seen", paddle.ones([1]), persistable=False)
        model.add_module("act", nn.SiLU())
        model.register_parameter("gain", nn.Parameter(paddle.ones([2])))
        model.set_submodule("0.0", nn.Linear(2, 1), strict=True)
        model.set_sublayer("last", nn.Identity())
        model.load_state_dict({key: each * 0 + 2 for key, each in model.state_dict().items()})
        model.gain.sum().backward()
        model.zero_grad(set_to_none=False)
        return [
            [name for name, _ in model.named_modules(prefix="m")],
            [type(each).__name__ for each in model.modules()],
            list(model._modules),
            list(model.state_dict(prefix="m.")),
            list(model.to_static_state_dict()),
            model.get_parameter("0.0.weight"),
            model.get_buffer("seen"),
            model.get_submodule("") is model,
            model.gain.grad.clone(),
            [each.stop_gradient for each in model.requires_grad_(False).parameters()],
            model.type("float64").gain.clone(),
            model._transform(model.gain, None, paddle.float32, True),
            model.create_tensor("scratch").name,
            model._helper.get_default_dtype(),
        ]

    same_as_paddle(run)


def test_a_strict_load_that_fails_changes_nothing():
    layer = nn.Linear(1, 1)
    state = {"bias": paddle.ones([1]), "extra": paddle.ones([1])}
    with pytest.raises(RuntimeError, match=r"Missing.*weight.*Unexpected.*extra"):
        layer.load_state_dict(state)
    assert layer.bias.item() == 0
    with pytest.warns(UserWarning, match="lacks"):
        result = layer.load_state_dict(state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["weight"], ["extra"])
    assert layer.bias.item() == 1


@pytest.mark.parametrize(
    "source",
    [
        "model.get_sublayer('0.weight')",
        "model.get_parameter('0')",
        "model.get_buffer('0.weight')",
        "model.set_sublayer('1', model, strict=True)",
        "model.set_sublayer('0.weight', model)",
    ],
)
def test_a_path_to_something_else_is_an_error(source):
    with pytest.raises(AttributeError, match="has no"):
        eval(source, {"model": nn.Sequential(nn.Linear(1, 1))})


def test_a_parameter_shares_the_memory_that_it_is_made_from():
    data = paddle.zeros([2])
    parameter = nn.Parameter(data)
    data[0] = 5.0
    assert parameter.tolist() == [5.0, 0.0] and parameter.trainable and data.stop_gradient
    assert not nn.Parameter(data, requires_grad=False).trainable
    with pytest.raises(TypeError, match="Tensor"):
        nn.Parameter([1.0])


def test_functions_that_take_other_keywords_can_be_pickled():
    for function in (nn.functional.gelu, nn.functional.sigmoid, nn.functional.dropout):
        assert pickle.loads(pickle.dumps(function)) is function


def test_every_name_that_paddle_exports_is_here(real_paddle):
    lacking = {"flash_attention_v3_varlen", "moe_permute", "moe_unpermute"}
    for path in ("nn", "nn.functional", "nn.initializer", "nn.utils", "optimizer.lr"):
        theirs = real_paddle(f"lambda paddle: paddle.{path}.__all__")
        assert set(theirs) - set(eval(f"paddle.{path}.__all__")) <= lacking
