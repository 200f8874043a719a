"""`paddle.onnx`, on models with unknown sizes, and the commands that convert and describe."""

import json
import sys

import numpy as np
import onnx
import pytest

import oarlock as paddle
from exchange.onnx_running import run_onnx, session_of
from exchange.running import export_call
from oarlock import nn
from oarlock.cli import main
from oarlock.core.errors import OarlockWarning
from oarlock.exchange.onnx import builder, writing
from oarlock.nn import functional as F
from oarlock.static import InputSpec

IMAGES = InputSpec([None, 4, None, None], name="x")
IMAGE_SHAPES = [(1, 4, 2, 3), (3, 4, 7, 10), (2, 4, 14, 9)]
ROWS = InputSpec([None, 4], name="x")


def normal(shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def assert_same(function, path, arrays, tolerance=1e-4):
    onnx.checker.check_model(path, full_check=True)
    session = session_of(path)
    for x in arrays:
        wanted = function(paddle.to_tensor(x))
        wanted = wanted if isinstance(wanted, list | tuple) else [wanted]
        for found, each in zip(session.run(None, {"x": x}), wanted, strict=True):
            np.testing.assert_allclose(found, each.numpy(), tolerance, tolerance, strict=True)


def exported(tmp_path, function, spec, **options):
    paddle.onnx.export(function, tmp_path / "model", [spec], **options)
    return tmp_path / "model.onnx"


class Reader(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2D(4, 8, 3, 2, 1), nn.BatchNorm2D(8), nn.Hardswish())
        self.mixer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
        self.recurrent = nn.LSTM(8, 4, direction="bidirect")

    def forward(self, x):
        self.last_input = x
        columns = self.features(x).mean(2).transpose([0, 2, 1])
        return F.softmax(self.recurrent(self.mixer(columns))[0])


@pytest.mark.parametrize("opset", [None, 14, 21])
def test_a_layer_is_written_in_eval_mode_with_its_unknown_sizes(tmp_path, opset):
    net = Reader()
    path = exported(tmp_path, net, IMAGES, opset_version=opset)
    assert net.training
    assert session_of(path).get_inputs()[0].shape == ["x_0", 4, "x_2", "x_3"]
    assert onnx.load(path).opset_import[0].version == (opset or 17)
    net.eval()
    assert_same(net, path, map(normal, IMAGE_SHAPES))


WINDOWS = {
    "pools": lambda x, w: [
        F.max_pool2d(x, 3, 2),
        F.avg_pool2d(x, [3, 2], [3, 2]),
        F.avg_pool2d(x, [3, 2], [3, 2], exclusive=False),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
        F.avg_pool2d(x, 5, 3, 1, exclusive=False),
        F.avg_pool2d(x, 3, 2, "SAME"),
        *F.max_pool2d(x, 2, return_mask=True),
    ],
    "adaptive pools": lambda x, w: [
        F.adaptive_avg_pool2d(x, [3, 4]),
        F.adaptive_avg_pool2d(x, [1, None]),
        F.adaptive_max_pool2d(x, 5),
    ],
    "convolutions": lambda x, w: [
        F.conv2d(x, w, stride=2, padding="SAME"),
        F.conv2d(x, w, padding=[3, 0, 1, 3], dilation=2),
        F.conv2d_transpose(x, w, stride=2, padding="SAME"),
        F.conv2d_transpose(x, w, stride=2, padding=1, output_padding=1),
    ],
    "resizing": lambda x, w: [
        F.interpolate(x, mode=mode, **target)
        for mode in ("nearest", "bilinear", "bicubic")
        for target in ({"size": [6, 1]}, {"scale_factor": 0.7}, {"scale_factor": [0.5, 3]})
    ],
    "rearranging": lambda x, w: [
        x.reshape([0, -1]),
        x.roll([1, -5], [2, 3]),
        x.tril(1),
        x.cumprod(3),
        x[:, ::-2, 1:, -1],
        F.pad(x, [1, 2, 0, 1], "reflect"),
        F.unfold(x, 2),
        F.group_norm(x, 2),
        *x.split([1, -1], 3),
        x.sort(2),
    ],
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_are_right_at_any_size(tmp_path, name):
    weight, compute = paddle.to_tensor(normal((4, 4, 3, 3))), WINDOWS[name]

    def function(x):
        return compute(x, weight)

    assert_same(function, exported(tmp_path, function, IMAGES), map(normal, IMAGE_SHAPES))


def test_branches_and_loops_follow_the_data(tmp_path):
    def function(x):
        steps = [x]
        while x.abs().sum() < 50:
            x = x * 3 if x.sum() > 0 else 1 - x
            steps.append(x)
        return x, paddle.stack(steps)

    path = exported(tmp_path, function, ROWS)
    assert "Loop" in {node.op_type for node in onnx.load(path).graph.node}
    assert_same(function, path, [normal((2, 4)), -normal((2, 4)), normal((5, 4)) * 99])


@pytest.mark.parametrize("limits", [(20, 9), (-1, -1)])
def test_a_detector_chooses_the_same_boxes(tmp_path, limits):
    def function(x):
        sizes = (paddle.shape(x)[2:] * 8).astype("int32").expand([x.shape[0], 2])
        boxes, scores = paddle.vision.ops.yolo_box(x, sizes, [10, 14, 23, 27], 3, 0.1, 8)
        scores = scores.transpose([0, 2, 1])
        return paddle.ops.multiclass_nms3(boxes, scores, None, 0.3, *limits, 0.4, True, 1.0, 1)

    path = exported(tmp_path, function, InputSpec([None, 16, None, None], name="x"))
    assert_same(function, path, [normal((3, 16, 5, 7)), normal((2, 16, 2, 2)) - 9])


def test_an_assertion_still_stops_a_run(tmp_path):
    def function(x):
        if x.sum() > 0:
            paddle.ops.require(x.max() < 9, "ValueError", "the input is too large")
        return x + 1

    path = exported(tmp_path, function, ROWS)
    assert_same(function, path, [normal((3, 4)), -normal((3, 4))])
    with pytest.raises(Exception, match="the input is too large"):
        run_onnx(path, {"x": np.full((1, 4), 10, "float32")})


def test_nan_and_empty_results_are_as_in_eager_mode(tmp_path):
    def function(x):
        picked = x[x[:, 0] > 0]
        return x.max(1), x.argmax(1), x.sort(1), F.relu(x), picked.unsqueeze(0).flatten(1)

    holed = np.array([[-1, np.nan, 3, 2], [np.nan, 1, 2, 0], [-5, 1, 2, np.nan]], "float32")
    assert_same(function, exported(tmp_path, function, ROWS), [holed, normal((9, 4))])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_weights_stay_half(tmp_path, dtype):
    net = Reader()
    net.eval()
    x = normal((2, 4, 9, 12))
    wanted = net(paddle.to_tensor(x)).numpy()
    net = paddle.amp.decorate(net, level="O2", dtype=dtype)
    path = exported(tmp_path, net, InputSpec(IMAGES.shape, dtype, "x"))
    (weight,) = (each for each in onnx.load(path).graph.initializer if each.dims == [8, 4, 3, 3])
    assert weight.data_type == getattr(onnx.TensorProto, dtype.upper())
    (found,) = run_onnx(path, {"x": x.astype("float16") if dtype == "float16" else x})
    np.testing.assert_allclose(found, wanted, atol=1e-2)


def test_large_weights_go_to_a_second_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MOST_INLINE_BYTES", 2000)
    net = nn.Sequential(nn.Linear(4, 300), nn.Linear(300, 7))
    path = exported(tmp_path, net, ROWS)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 2000
    assert_same(net, path, [normal((3, 4))])


def test_an_opset_that_is_too_old_is_raised(tmp_path):
    with pytest.warns(OarlockWarning, match="written in opset 18"):
        path = exported(tmp_path, lambda x: x.astype("int32") & 6, ROWS, opset_version=9)
    assert run_onnx(path, {"x": np.float32([[1, 2, 5, 7]])})[0].tolist() == [[0, 2, 4, 6]]


def test_every_op_without_a_form_is_named_with_its_line(tmp_path):
    def function(x):
        y = x.lgamma() + 1
        return y.erfinv()

    line = function.__code__.co_firstlineno
    listed = rf"lgamma at \S*test_onnx.py:{line + 1}\n  erfinv at \S*test_onnx.py:{line + 2}$"
    with pytest.raises(ValueError, match=listed):
        exported(tmp_path, function, ROWS)
    assert not list(tmp_path.iterdir())


def test_a_layer_that_changes_its_state_is_refused(tmp_path):
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", paddle.zeros([1]))

        def forward(self, x):
            self.calls.add_(paddle.ones([1]))
            return x * self.calls

    with pytest.raises(ValueError, match="an ONNX model keeps no state"):
        exported(tmp_path, Counter(), ROWS)


def test_a_failed_check_leaves_the_old_file(tmp_path, monkeypatch):
    old = exported(tmp_path, paddle.cos, ROWS).read_bytes()
    monkeypatch.setitem(builder.TRANSLATIONS, "sin", lambda g, x: g.Tanh(x))
    with pytest.raises(ValueError, match="ONNX Runtime is off by"):
        exported(tmp_path, paddle.sin, ROWS)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [old]


def test_the_check_allows_for_a_model_that_magnifies_rounding(tmp_path):
    def function(x):
        return (x.erf().exp() * 1e5).sin()

    x = normal((64, 4))
    (found,) = run_onnx(exported(tmp_path, function, InputSpec([64, 4], name="x")), {"x": x})
    np.testing.assert_allclose(found, function(paddle.to_tensor(x)).numpy(), atol=0.2)


def test_a_model_that_takes_no_guessed_input_is_checked_on_the_given_one(tmp_path):
    paddle.jit.save(lambda x: x.reshape([7, -1]), tmp_path / "model", [ROWS])
    with pytest.warns(OarlockWarning, match="not checked"):
        paddle.onnx.convert(tmp_path / "model", tmp_path / "a.onnx")
    paddle.onnx.convert(tmp_path / "model", tmp_path / "b.onnx", shapes=[[14, 4]])
    assert run_onnx(tmp_path / "b.onnx", {"x": normal((21, 4))})[0].shape == (7, 12)
    with pytest.raises(ValueError, match=r"saved for inputs of \[\[-1, 4\]\]"):
        paddle.onnx.convert(tmp_path / "model", tmp_path / "c.onnx", shapes=[[14, -1]])


def test_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "oarlock.exchange.onnx")
    with pytest.raises(ImportError, match=r"oarlock\[onnx\]"):
        exported(tmp_path, paddle.sin, ROWS)


# The commands


@pytest.mark.parametrize("suffix", [".json", ".pdmodel"])
def test_paddles_files_are_converted_and_described(tmp_path, real_paddle, capsys, suffix):
    model, out = str(tmp_path / f"model{suffix}"), str(tmp_path / "new" / "out.onnx")
    call = "F.relu(x) + paddle.create_parameter([4], 'float32', is_bias=True)"
    prefix, arrays = model.removesuffix(suffix), {"x": normal((2, 4))}
    real_paddle(export_call, call, arrays, prefix, slice(None), suffix == ".json")
    assert main(["inspect", model]) == 0
    text = capsys.readouterr().out
    assert all(each in text for each in ("x  float32 [2, 4]", "relu:1", "1 tensors, 4 elements"))
    assert main(["convert", model, out, "--shape", "N,4"]) == 0
    text = capsys.readouterr().out
    assert all(each in text for each in ("opset 17", "x  float32 [x_0, 4]", "Relu:1", "out.onnx"))
    assert_same(F.relu, out, [normal((5, 4))])


def test_a_model_with_ops_that_we_lack_is_still_described(tmp_path, capsys):
    paddle.jit.save(paddle.sin, tmp_path / "model", [ROWS])
    path = tmp_path / "model.json"
    path.write_text(path.read_text().replace('"1.sin"', json.dumps("1.novel")))
    assert main(["inspect", str(tmp_path / "model")]) == 0
    assert "novel:1\nlacking  novel\n" in capsys.readouterr().out
    assert main(["convert", str(path), str(tmp_path / "out.onnx")]) == 2
    assert "lacks: novel" in capsys.readouterr().err


def test_our_own_dialect_is_described(tmp_path, capsys):
    with pytest.warns(OarlockWarning, match="no form"):
        paddle.jit.save(lambda x: paddle.ops.relu_backward(x, x), tmp_path / "model", [ROWS])
    assert main(["inspect", str(tmp_path / "model.json")]) == 0
    text = capsys.readouterr().out
    assert all(each in text for each in ("Oarlock's JSON", "x  float32 [-1, 4]", "relu_backward:1"))


@pytest.mark.parametrize("name", ["a.onnx", "a.json", "a.pdmodel"])
def test_a_damaged_model_is_named(tmp_path, capsys, name):
    (tmp_path / name).write_bytes(b"\n\xff damaged")
    assert main(["inspect", str(tmp_path / name)]) == 2
    assert name in capsys.readouterr().err


def test_a_range_of_fractions_has_the_models_length(tmp_path):
    def ranges(x):
        rows = x.shape[0]
        return paddle.arange(0, 1, 1 / rows), paddle.arange(rows, 3, -0.5, "float16")

    arrays = [normal((rows, 4)) for rows in range(1, 64)]
    assert_same(ranges, exported(tmp_path, ranges, ROWS), arrays)


def test_a_class_out_of_range_stops_a_run(tmp_path):
    path = exported(tmp_path, lambda x: F.one_hot(x, 3), InputSpec([None], "int64", name="x"))
    assert_same(lambda x: F.one_hot(x, 3), path, [np.int64([2, 0]), np.int64([])])
    for wrong in (3, -1):
        with pytest.raises(Exception, match="out of range"):
            run_onnx(path, {"x": np.int64([1, wrong])})
