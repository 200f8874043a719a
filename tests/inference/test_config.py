import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core.backends import GPU
from oarlock.core.errors import OarlockWarning
from oarlock.inference import Config, DataType, PrecisionType, create_predictor
from support.serving import eager, saved, served


@pytest.fixture
def model(tmp_path, rng):
    layer = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))
    return layer, saved(layer, tmp_path, [None, 8]), rng.standard_normal((5, 8), "float32")


def test_every_way_to_name_a_model(model, tmp_path):
    layer, (program, weights), x = model
    by_setters, in_memory = Config(), Config()
    by_setters.set_prog_file(program)
    by_setters.set_params_file(weights)
    contents = [Path(each).read_bytes() for each in (program, weights)]
    in_memory.set_model_buffer(contents[0], len(contents[0]), contents[1] + b"?", len(contents[1]))
    named = [
        Config(program),
        Config(tmp_path),
        Config(tmp_path / "model"),
        Config(tmp_path, "model"),
    ]
    for config in (*named, by_setters, in_memory, Config(in_memory)):
        np.testing.assert_allclose(served(create_predictor(config), x), eager(layer, x), atol=1e-6)
    assert in_memory.model_from_memory() and named[-1].params_file() == weights


def test_a_model_that_cannot_be_found_is_named(model, tmp_path):
    for each in model[1]:
        shutil.copy(each, each.replace("model.", "other."))
    (tmp_path / "empty").mkdir()
    for config, message in [
        (Config(), "names no model"),
        (Config(tmp_path), r"holds the models \['model.json', 'other.json'\]"),
        (Config(tmp_path / "empty"), "holds no model"),
        (Config(tmp_path / "absent"), "absent.json: there is no such file"),
    ]:
        with pytest.raises(ValueError, match=message):
            create_predictor(config)


def test_hints_and_withdrawn_precisions_change_nothing(model):
    _, files, x = model
    config = Config(*files)
    config.enable_mkldnn_bfloat16()
    config.enable_tensorrt_engine(precision_mode=PrecisionType.Half)
    twin = Config(config)
    config.disable_mkldnn()
    config.disable_gpu()
    config.switch_ir_optim(False)
    config.enable_memory_optim()
    config.delete_pass("fc_fuse_pass")
    config.set_mkldnn_cache_capacity(10)
    assert not (config.ir_optim() or config.mkldnn_enabled() or config.tensorrt_engine_enabled())
    assert twin.ir_optim() and "float16" in twin.summary() and "as saved" in config.summary()
    expected = served(create_predictor(Config(*files)), x)
    np.testing.assert_array_equal(served(create_predictor(config), x), expected)


@pytest.mark.parametrize(
    ("dtype", "ask"),
    [
        ("bfloat16", lambda config: config.enable_mkldnn_bfloat16()),
        ("bfloat16", lambda config: config.enable_openvino_engine(PrecisionType.Bfloat16)),
        ("float16", lambda config: config.enable_tensorrt_engine(precision_mode=config.Half)),
    ],
)
def test_a_precision_is_honoured(model, dtype, ask):
    layer, files, x = model
    ask(config := Config(*files))
    found = served(create_predictor(config), x)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, paddle.to_tensor(found).astype(dtype).astype("float32"))
    np.testing.assert_allclose(found, eager(layer, x), atol=8 * paddle.finfo(dtype).eps)


def test_lists_of_ops_limit_a_precision(model):
    layer, files, x = model
    only, spared = Config(*files), Config(*files)
    only.set_bfloat16_op({"conv2d"})
    spared.exp_disable_mixed_precision_ops({"matmul_v2", "linear", "elementwise_add", "tanh"})
    for config in (only, spared):
        config.enable_mkldnn_bfloat16()
        np.testing.assert_allclose(served(create_predictor(config), x), eager(layer, x), atol=1e-6)


@pytest.mark.skipif(GPU.count() > 0, reason="there is a GPU")
def test_without_a_gpu_it_runs_on_the_cpu_in_the_precision_asked_for(model):
    layer, files, x = model
    config = Config(*files)
    with pytest.warns(OarlockWarning, match="no GPU"):
        config.enable_use_gpu(100, 0, PrecisionType.Half)
    config.enable_low_precision_io()
    predictor = create_predictor(config)
    found = served(predictor, x.astype("float16"))
    assert (predictor.get_input_handle("x").type(), found.dtype) == (DataType.FLOAT16, np.float16)
    np.testing.assert_allclose(found, eager(layer, x), atol=1e-2)


def test_int8_and_other_hardware_are_refused():
    config = Config()
    for attempt, message in [
        (config.enable_mkldnn_int8, "int8"),
        (lambda: config.enable_tensorrt_engine(precision_mode=PrecisionType.Int8), "int8"),
        (lambda: config.enable_use_gpu(100, 0, PrecisionType.Int8), "int8"),
        (config.enable_xpu, "Kunlun"),
    ]:
        with pytest.raises(NotImplementedError, match=message):
            attempt()
    assert config.summary() == Config().summary()
