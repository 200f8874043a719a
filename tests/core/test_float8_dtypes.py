"""The float8 dtypes, against real Paddle."""

import math

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.backends.cpu import standalone
from oarlock.checkpoint import layouts
from oarlock.fusion.terms import read
from support.fusing import flags

each_dtype = pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
CODES = np.arange(256, dtype="uint8")


def numbers(dtype):
    """Every number of the format, the ties between them, their neighbours, and some beyond."""
    held = torch.from_numpy(CODES).view(getattr(torch, dtype)).float().numpy()
    held = np.unique(held[np.isfinite(held)])
    ties = (held[1:] + held[:-1]) / 2
    near = [np.nextafter(ties, np.float32(each)) for each in (-np.inf, np.inf)]
    return np.concatenate([held, ties, *near, [-0.0, 1e-30, 1e6, -3e38]], dtype="float32")


def behaviour(paddle, dtype, values):
    x = paddle.to_tensor(values).astype(dtype)
    limits, leaf = paddle.finfo(dtype), paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    (leaf.astype(dtype).astype("float32") * 1.2).sum().backward()
    return [
        [str(x.dtype), x.dtype.name, x.dtype.value, x.element_size(), x.is_floating_point()],
        [getattr(limits, name) for name in ("min", "max", "eps", "tiny", "resolution", "bits")],
        str(x.numpy().dtype),
        x.numpy().tolist(),
        x.view("uint8").tolist(),
        x.view("uint8").view(dtype).astype("bfloat16").astype("float32").tolist(),
        paddle.concat([x[:4], x[150:152]]).reshape([2, 3]).T.astype("float32").tolist(),
        str(x[150:153]),
        [paddle.full([1], each, dtype).astype("float32").item() for each in (0, 3, 1e6)],
        leaf.grad.tolist(),
    ]


@each_dtype
def test_casts_views_limits_and_printing_are_paddles(dtype, real_paddle):
    assert behaviour(paddle, dtype, numbers(dtype)) == real_paddle(behaviour, dtype, numbers(dtype))


@each_dtype
def test_a_cast_hides_no_inf_or_nan(dtype):
    given = [math.inf, -math.inf, math.nan, 1e6]
    expected = [math.nan] * 3 + [448] if dtype == "float8_e4m3fn" else [*given[:3], 57344]
    x, stored = paddle.to_tensor(given), paddle.zeros([4], dtype)
    stored.set_value(x)
    with flags(fusion_min_elements=0):
        captured = paddle.jit.to_static(lambda x: (x * 1).astype(dtype).astype("float32") + 0)(x)
    filled = paddle.concat([paddle.full([1], each, dtype) for each in given])
    made = paddle.to_tensor(given, dtype), paddle.to_tensor(x, dtype)
    assigned, copied = paddle.zeros([4], dtype), paddle.zeros([4], dtype)
    assigned[:] = x
    copied.copy_(x)
    for each in (x.astype(dtype), *made, assigned, copied, stored, captured, filled):
        np.testing.assert_equal(each.tolist(), expected)
        np.testing.assert_equal(np.asarray(each, "float32"), expected)


@each_dtype
def test_generated_code_converts_as_pytorch_does(dtype):
    kind = getattr(torch, dtype)

    def converted(t, x, dtype):
        return [t.evaluate(read(x), dtype)]

    codes, values = torch.from_numpy(CODES).view(kind), torch.from_numpy(numbers(dtype)[:-2])
    np.testing.assert_equal(
        standalone.run(converted, codes, torch.float32)[0].numpy(), codes.float().numpy()
    )
    (found,) = standalone.run(converted, values, kind)
    assert torch.equal(found.view(torch.uint8), values.to(kind).view(torch.uint8))
    (beyond,) = standalone.run(converted, torch.tensor([1e6, -math.inf, math.nan]), kind)
    assert not beyond.float().isfinite().any()


def test_a_product_of_unscaled_float8_is_refused():
    x = paddle.ones([2, 2]).astype("float8_e4m3fn")
    with pytest.raises(TypeError, match="float8 is for storage"):
        x @ x


def test_the_checker_reads_float8():
    x = paddle.to_tensor([1.0, math.nan]).astype("float8_e4m3fn")
    with pytest.raises(RuntimeError, match="num_nan=1"):
        paddle.amp.debugging.check_numerics(x, "cast", "x")


def holder(dtype):
    layer = paddle.nn.Layer()
    layer.register_buffer("codes", paddle.to_tensor(CODES).view(dtype).clone())
    return layer


def save_and_load(paddle, dtype, ours, theirs, safetensors):
    codes = paddle.arange(256).astype("uint8").view(dtype)
    paddle.save({"codes": codes}, theirs, safetensors=safetensors)
    found = paddle.load(ours, safetensors=safetensors)["codes"]
    return str(found.dtype), found.view("uint8").numpy()


@each_dtype
@pytest.mark.parametrize("safetensors", [False, True])
def test_checkpoints_pass_both_ways(dtype, safetensors, tmp_path, real_paddle):
    """Paddle's pickles hold int8, even to itself. Ours also note the dtype."""
    ours, theirs, layer = str(tmp_path / "ours"), str(tmp_path / "theirs"), holder(dtype)
    paddle.save(layer.state_dict(), ours, safetensors=safetensors)
    label, bits = real_paddle(save_and_load, dtype, ours, theirs, safetensors)
    assert label == f"paddle.{dtype if safetensors else 'int8'}"
    np.testing.assert_array_equal(bits, CODES)
    assert paddle.load(ours, safetensors=safetensors)["codes"].dtype == getattr(paddle, dtype)
    for path in (ours, theirs):
        layer.codes.set_value(paddle.zeros([256]))
        layer.set_state_dict(paddle.load(path, safetensors=safetensors))
        np.testing.assert_array_equal(layer.codes.view("uint8").numpy(), CODES)


def test_nested_and_sliced_tensors_keep_their_dtypes(tmp_path, monkeypatch):
    monkeypatch.setattr(layouts, "_LARGEST_WHOLE_BYTES", 100)
    monkeypatch.setattr(layouts, "_SLICE_BYTES", 64)
    kinds = [paddle.float8_e5m2, paddle.int8, paddle.float8_e4m3fn]
    state = {each.name: paddle.to_tensor(CODES).view(each) for each in kinds}
    paddle.save(state, tmp_path / "sliced", protocol=2)
    paddle.save([1, state], tmp_path / "nested")
    for found in (paddle.load(tmp_path / "sliced"), paddle.load(tmp_path / "nested")[1]):
        assert [each.dtype for each in found.values()] == kinds
        assert all(each.view("uint8").tolist() == CODES.tolist() for each in found.values())


@each_dtype
def test_a_layers_float8_tensors_are_left_as_they_are(dtype):
    layer = holder(dtype)
    layer.weight = paddle.nn.Parameter(paddle.ones([2]).astype(dtype), trainable=False)
    paddle.amp.decorate(layer, level="O2", dtype="bfloat16")
    layer.to(dtype="float16")
    assert layer.codes.dtype == layer.weight.dtype == getattr(paddle, dtype)
    with pytest.raises(TypeError, match="not float8"):
        paddle.set_default_dtype(dtype)


def cast_by_a_file(paddle, prefix):
    return paddle.jit.load(prefix)(paddle.to_tensor([1.07, 300.0])).tolist()


def test_a_saved_program_may_cast_to_float8(tmp_path, real_paddle):
    """Paddle's reader has no name for e5m2."""

    def chain(x):
        return x.astype("float8_e4m3fn").astype("float32")

    spec, prefix = [paddle.static.InputSpec([2])], str(tmp_path / "model")
    paddle.jit.save(paddle.jit.to_static(chain, input_spec=spec), prefix)
    assert cast_by_a_file(paddle, prefix) == real_paddle(cast_by_a_file, prefix) == [1.125, 288.0]
