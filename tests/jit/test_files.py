import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.jit.errors import NotCapturable
from oarlock.static import InputSpec
from support.capturing import assert_alike, captured, tensor


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout()
        self.head, self.unused = nn.Linear(4, 2), nn.Linear(1, 1)
        self.register_buffer("calls", paddle.zeros([1]))

    def forward(self, x, gain=1.0):
        self.calls.add_(1)
        y = self.drop(self.norm(self.first(x))) * gain
        y[:, 0].scale_(2)
        if y.sum() > 0:
            y[0] = y[-1] * 2
        while y.abs().sum() < 20:
            y = y * 2
            self.calls.add_(1)
        return {"logits": self.head(y) / x.shape[0], "parts": (y.detach(), None)}


@pytest.fixture
def saved(tmp_path):
    net = Net()
    net(paddle.randn([8, 3]))
    paddle.jit.save(net, tmp_path / "net", [InputSpec([None, 3], name="rows"), 0.5])
    assert net.drop.training
    return net.eval(), tmp_path / "net"


@pytest.mark.parametrize("wrap", [lambda layer: layer, captured])
def test_a_loaded_model_runs_and_fine_tunes_as_the_original_does(saved, wrap, rng):
    net, path = saved
    loaded = wrap(paddle.jit.load(path))
    assert list(loaded.state_dict()) == [*(f"param_{n}" for n in range(8)), "buffer_0"]
    optimizers = [paddle.optimizer.SGD(0.01, each.parameters()) for each in (loaded, net)]
    for rows in (1, 5, 2, 2, 7):
        x = tensor(rng.standard_normal([rows, 3]))
        results = loaded(rows=x), net(x, 0.5)
        assert_alike([results[0], loaded.buffer_0], [results[1], net.calls], 1e-4)
        for result, optimizer in zip(results, optimizers, strict=True):
            result["logits"].square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()


def test_it_loads_without_its_source(saved):
    net, path = saved
    script = "import sys, oarlock as p; net = p.jit.load(sys.argv[1]); "
    script += "print(net(p.ones([2, 3]))['logits'].tolist())"
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    np.testing.assert_allclose(json.loads(printed), net(paddle.ones([2, 3]), 0.5)["logits"], 1e-5)


def test_the_executor_runs_it_too(saved):
    net, path = saved
    with paddle.pir_utils.IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
        program, feeds, fetches = paddle.static.load_inference_model(path)
        found = paddle.static.Executor().run(program, {"rows": np.ones([2, 3], "float32")}, fetches)
    assert feeds == ["rows"]
    np.testing.assert_allclose(found[0], net(paddle.ones([2, 3]), 0.5)["logits"], 1e-5)


def test_a_static_graphs_inference_model_loads_as_a_layer(tmp_path):
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        x = paddle.static.data("x", [None, 2])
        paddle.static.save_inference_model(tmp_path / "model", x, [x * 2, x + 1])
    assert_alike(
        paddle.jit.load(tmp_path / "model")(tensor([[1, 2]])), [tensor([[2, 4]]), tensor([[2, 3]])]
    )


def test_the_file_of_format_version_1_still_loads():
    # A layer that returns {"y": (x @ [[1], [2]] + 3, None)}.
    loaded = paddle.jit.load(Path(__file__).with_name("version_1"))
    assert_alike(loaded(tensor([[1, 1], [0, 2]])), {"y": (tensor([[6], [7]], trains=True), None)})


def test_the_spec_comes_from_to_static_a_call_or_an_example(tmp_path):
    x = paddle.ones([2, 3])
    layers = [
        captured(nn.Linear(3, 1), input_spec=[InputSpec([None, 3])]),
        captured(nn.Linear(3, 1)),
    ]
    layers[1](x)
    hooked = nn.Linear(3, 1)
    hooked.register_forward_post_hook(lambda layer, inputs, output: output + 1)
    for layer, spec in (*((each, None) for each in layers), (hooked, [x]), (lambda x: x * 2, [x])):
        paddle.jit.save(layer, tmp_path / "model", spec)
        np.testing.assert_array_equal(paddle.jit.load(tmp_path / "model")(x), layer(x))


def test_what_cannot_be_saved_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match="needs an input_spec"):
        paddle.jit.save(nn.Linear(1, 1), tmp_path / "model")
    for function in (lambda x: x.numpy(), lambda x: print(x), lambda x: {x}):
        with pytest.raises(NotCapturable):
            paddle.jit.save(function, tmp_path / "model", [InputSpec([1])])
    assert not list(tmp_path.iterdir())


def test_wrong_inputs_and_damaged_files_are_named(saved):
    path = saved[1]
    loaded = paddle.jit.load(path)
    with pytest.raises(TypeError, match=r"takes the tensors \['rows'\]"):
        loaded()
    with pytest.raises(ValueError, match=r"rows is .* \[2, 2\]"):
        loaded(paddle.ones([2, 2]))
    file = path.with_suffix(".json")
    for results in (None, {"set": []}, [1]):
        file.write_text(
            json.dumps(json.loads(file.read_text()) | {"oarlock": {"results": results}})
        )
        with pytest.raises(ValueError, match=r"net\.json: the description"):
            paddle.jit.load(path)


def test_a_loaded_model_follows_auto_cast_except_where_it_turned_that_off(tmp_path):
    def function(x):
        with paddle.amp.auto_cast(False):
            wide = x @ x
        return x @ x, wide

    x = paddle.ones([2, 2])
    paddle.jit.save(function, tmp_path / "model", [x])
    with paddle.amp.auto_cast(dtype="bfloat16"):
        assert_alike(paddle.jit.load(tmp_path / "model")(x), function(x))


def test_an_array_operand_is_saved(tmp_path):
    factors = np.array([2, 3], "float32")
    static = captured(lambda x: paddle.multiply(x, factors), input_spec=[InputSpec([2])])
    paddle.jit.save(static, str(tmp_path / "model"))
    assert paddle.jit.load(str(tmp_path / "model"))(paddle.ones([2])).tolist() == [2, 3]


def test_a_number_does_not_widen_a_loaded_model(tmp_path):
    paddle.jit.save(lambda x: 3 - (x @ x + 1000) * 0.5, tmp_path / "model", [InputSpec([2, 2])])
    with paddle.amp.auto_cast():
        result = paddle.jit.load(tmp_path / "model")(paddle.ones([2, 2]))
    assert result.dtype == paddle.float16 and result.tolist() == [[-498] * 2] * 2
