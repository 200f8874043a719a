import functools
import hashlib
import http.server
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.distributed.fleet.meta_parallel import RNGStatesTracker
from oarlock.utils.download import _decompress, get_path_from_url


def test_nests_and_dtype_names_are_paddles(same_as_paddle):
    def run(paddle):
        utils, nest = paddle.utils, {"b": 1, "a": [2, (3, 4)], "c": {"z": 5, "y": "six"}}
        doubled = utils.map_structure(lambda x, y: x + y, nest, nest)
        convert = paddle.base.data_feeder.convert_dtype
        return [
            repr((utils.flatten(nest), doubled, utils.pack_sequence_as(nest, list("abcdef")))),
            [utils.flatten(3), utils.convert_to_list(2, 3, "x"), utils.is_sequence("ab")],
            [int(x) for x in utils.convert_to_list(np.array([1, 2]), 2, "x")],
            utils.convert_to_list((1, 2.5), 2, "x", float),
            [convert(each) for each in (paddle.bfloat16, "float16", np.int32, paddle.bool)],
            sorted(utils.download._get_unique_endpoints(["b:2", "a:9", "b:1"])),
        ]

    same_as_paddle(run)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda utils: utils.map_structure(max, [1, 2], [1]), ValueError),
        (lambda utils: utils.assert_same_structure([1, [2]], [1, 2]), ValueError),
        (lambda utils: utils.assert_same_structure([1], (1,)), TypeError),
        (lambda utils: utils.convert_to_list([1, 2.5], 2, "x"), ValueError),
        (lambda utils: utils.require_version("3.4"), RuntimeError),
        (lambda utils: utils.require_version("2.0", "3.3.0"), RuntimeError),
        (lambda utils: utils.require_version("new"), ValueError),
        (lambda utils: utils.try_import("no_such_oar"), ImportError),
        (lambda utils: utils.deprecated(level=2)(int)(), RuntimeError),
    ],
)
def test_utils_refuse(call, error):
    paddle.utils.require_version("2.6", "3.3.1")
    with pytest.raises(error):
        call(paddle.utils)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder, and its address on a server of our own."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_checked_and_kept(served, tmp_path):
    (folder, address), cache = served, tmp_path / "cache"
    (folder / "w.pdparams").write_bytes(b"weights")
    for name, md5 in (("w.pdparams", "0" * 32), ("absent", None)):
        with pytest.raises(RuntimeError, match="cannot download"):
            get_path_from_url(f"{address}/{name}", cache, md5)
    assert list(cache.iterdir()) == []

    path = get_path_from_url(f"{address}/w.pdparams", cache, hashlib.md5(b"weights").hexdigest())
    (folder / "w.pdparams").unlink()
    assert get_path_from_url(f"{address}/w.pdparams", cache) == path
    assert Path(path).read_bytes() == b"weights"


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("files", [["one"], ["top/", "top/a", "top/b"], ["a", "b"]])
def test_an_archive_unpacks_where_paddle_puts_it(tmp_path, real_paddle, kind, files):

    (empty := tmp_path / "empty").mkdir()

    def archive(side):
        path = tmp_path / side / ("data.zip" if kind == "zip" else "data.tar.gz")
        path.parent.mkdir()
        with zipfile.ZipFile(path, "w") if kind == "zip" else tarfile.open(path, "w:gz") as opened:
            for name in files:
                add = opened.write if kind == "zip" else opened.add
                add(empty if name.endswith("/") else __file__, name)
        return str(path)

    ours = _decompress(archive("ours"))
    theirs = real_paddle("lambda p, path: p.utils.download._decompress(path)", archive("theirs"))
    assert Path(ours).relative_to(tmp_path / "ours") == Path(theirs).relative_to(
        tmp_path / "theirs"
    )
    assert Path(ours).exists()


def test_an_archive_stays_in_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("../escaped", "")
    with pytest.raises(ValueError, match="outside its folder"):
        _decompress(str(tmp_path / "bad.zip"))


def test_flags_are_set_together_or_not_at_all():
    with pytest.raises(ValueError, match="no flag 'FLAGS_oar'"):
        paddle.set_flags({"FLAGS_cudnn_deterministic": True, "FLAGS_oar": 1})
    assert not torch.backends.cudnn.deterministic
    paddle.set_flags({"FLAGS_cudnn_deterministic": 1})
    assert torch.backends.cudnn.deterministic
    paddle.set_flags({"FLAGS_cudnn_deterministic": False})


def test_a_trainer_can_read_the_scalers_private_state():
    layer, scaler = paddle.nn.Linear(1, 1), paddle.amp.GradScaler(init_loss_scaling=8)
    optimizer, seen = paddle.optimizer.SGD(parameters=layer.parameters()), []
    for x in (1.0, float("inf"), 1.0):
        scaler.scale(layer(paddle.full([1], x)).sum()).backward()
        scaler.step(optimizer), scaler.update(), optimizer.clear_grad()
        seen.append((scaler._cache_founf_inf, scaler._scale.tolist()))
    assert seen == [(False, [8]), (True, [4]), (False, [4])]


def test_a_named_random_stream_leaves_the_default_alone():
    generator, tracker = paddle.base.core.default_cpu_generator(), RNGStatesTracker()
    paddle.seed(5)
    seeded, state = [paddle.rand([2]).tolist() for _ in range(2)], generator.get_state()
    expected = paddle.rand([2]).tolist()
    generator.set_state(state)
    tracker.add("own", 5)
    for draw in seeded:
        with tracker.rng_state("own"):
            assert paddle.rand([2]).tolist() == draw
    assert paddle.rand([2]).tolist() == expected


def test_the_dygraph_guard_leaves_static_mode_for_a_block():
    with paddle.pir_utils.IrGuard():
        with paddle.base.dygraph.guard():
            assert paddle.ones([1]).tolist() == [1]
        assert not paddle.in_dynamic_mode()


def test_private_helpers_that_libraries_call_are_paddles(same_as_paddle):
    def run(paddle):
        weight, to_attr = paddle.nn.Linear(2, 2).weight, paddle.ParamAttr._to_attr
        wide = paddle.Tensor._to(weight, None, "float64", None)
        named, absent = to_attr(["oar", False])
        return [str(wide.dtype), str(weight.dtype), wide.stop_gradient, named.name, absent]

    same_as_paddle(run)


def test_a_trainers_black_list_keeps_the_loss_in_float32():
    logits, labels = paddle.ones([2, 3], "bfloat16"), paddle.zeros([2], "int64")
    with paddle.amp.auto_cast(True, None, ["c_softmax_with_cross_entropy"], "O2", "bfloat16"):
        assert paddle.nn.functional.cross_entropy(logits, labels).dtype == paddle.float32


def test_a_library_can_load_weights_without_copying_them(same_as_paddle):
    def run(paddle):
        with paddle.LazyGuard():
            layer = paddle.nn.Linear(2, 2, bias_attr=False)
        array = np.ones((2, 2), np.float32)
        loaded = paddle.Tensor(array, zero_copy=True)
        layer.weight.get_tensor()._share_data_with(loaded.value().get_tensor())
        loaded.value().get_tensor()._clear()
        array[0, 0] = 5
        result = layer(paddle.ones([1, 2]))
        result.sum().backward()
        bits = paddle.Tensor(np.array([0x3F80], np.uint16), zero_copy=True)
        return [result, layer.weight.grad, loaded._is_initialized(), str(bits.dtype), bits]

    same_as_paddle(run)


def test_the_tracer_shows_and_sets_this_threads_modes():
    tracer, levels = paddle.framework._dygraph_tracer(), paddle.base.core.AmpLevel
    assert tracer._amp_level is levels.O0 and tracer._has_grad
    with paddle.no_grad(), paddle.amp.auto_cast(True, {"exp"}, level="O2", dtype="bfloat16"):
        assert (tracer._amp_level, tracer._amp_dtype) == (levels.O2, "bfloat16")
        assert tracer._get_amp_op_list() == ({"exp"}, set()) and not tracer._has_grad
        tracer._has_grad = True
        assert not (paddle.nn.Linear(1, 1).weight * 2).stop_gradient


def test_what_trainers_ask_before_any_parallelism():
    from oarlock.distributed.fleet.utils import sequence_parallel_utils, timer_helper

    with pytest.raises(AssertionError, match="not started"):
        timer_helper.get_timers()
    weight = paddle.jit.marker.unified(paddle.nn.Linear)(1, 1).weight
    assert not (weight.place.is_xpu_pinned_place() or timer_helper.is_timer_initialized())
    assert not sequence_parallel_utils.is_sequence_parallel_parameter(weight)
    sequence_parallel_utils.mark_as_sequence_parallel_parameter(weight)
    assert sequence_parallel_utils.is_sequence_parallel_parameter(weight)
    sampler = paddle.io.BatchSampler(range(6), batch_size=2)
    sampler._acc_steps *= 2
    assert list(sampler) == [[0, 1, 2, 3], [4, 5]] and len(sampler) == 2


def test_main_gradients_add_up_in_float32():
    from oarlock.distributed.fleet.utils import mix_precision_utils

    layer = paddle.nn.Linear(1, 1).bfloat16()
    optimizer = paddle.optimizer.SGD(1.0, layer.parameters())
    mix_precision_utils.MixPrecisionLayer(layer, dtype="bfloat16")
    for term in (256, 1, 1):
        layer(paddle.full([1, 1], term, "bfloat16")).sum().backward()
    assert layer.weight.grad.dtype is paddle.float32 and layer.weight.grad.item() == 258
    (wrapped := mix_precision_utils.MixPrecisionOptimizer(optimizer)).step()
    assert layer.bias.item() == -3 and wrapped._inner_opt is optimizer
    wrapped.clear_grad()
    scaler = paddle.amp.GradScaler(init_loss_scaling=4.0)
    scaler.scale(layer(paddle.ones([1, 1], "bfloat16")).sum()).backward()
    scaler.step(wrapped)
    assert layer.bias.item() == -4


def test_a_lone_process_has_a_topology_without_init():
    fleet = paddle.distributed.fleet.Fleet()
    assert fleet.get_hybrid_communicate_group().get_model_parallel_world_size() == 1
    assert not hasattr(fleet, "_hcg")
