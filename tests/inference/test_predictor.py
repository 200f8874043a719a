import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import inference, nn
from oarlock.compiler import regions
from oarlock.core.processes import core_count
from oarlock.exchange import read_model
from oarlock.fusion.schedule import Schedule
from oarlock.inference import Config, DataType, PredictorPool, create_predictor
from oarlock.static import InputSpec
from support.graphs import building
from support.serving import eager, predictor_of, saved, served, small_convnet

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(scope="module")
def convnet(tmp_path_factory):
    paddle.seed(0)
    layer = small_convnet()
    return layer, saved(layer, tmp_path_factory.mktemp("convnet"), [None, 3, None, None])


def image(rng, width, batch=1):
    return rng.standard_normal((batch, 3, 32, width), "float32")


def schedules():
    gc.collect()
    return sum(type(each) is Schedule for each in gc.get_objects())


def test_a_size_is_planned_only_once_it_keeps_coming(convnet, rng):
    layer, files = convnet
    predictor, before = predictor_of(files), schedules()
    for width, planned in [(40, 0), (57, 0), (40, 0), (40, 1), (40, 1), (33, 1)]:
        x = image(rng, width, batch=2)
        np.testing.assert_allclose(served(predictor, x), eager(layer, x), **CLOSE)
        assert schedules() - before == planned


def test_changing_sizes_keep_a_bounded_number_of_plans(convnet, rng, monkeypatch):
    monkeypatch.setattr(regions, "_MOST_SCHEDULES", 4)
    predictor, before = predictor_of(convnet[1]), schedules()
    for width in np.repeat(range(40, 52), 3):
        served(predictor, image(rng, width))
    assert 0 < schedules() - before <= 4


def test_a_norm_reads_its_saved_statistics_directly(convnet):
    ops = read_model(*convnet[1]).program.global_block().ops
    (norm,) = (op for op in ops if op.definition.name == "batch_norm_")
    assert all(each.state_name for each in norm.inputs[1:])


def test_what_the_user_gives_or_keeps_is_never_shared(convnet, rng):
    layer, files = convnet
    predictor, x = predictor_of(files), image(rng, 40)
    handle, expected = predictor.get_input_handle("x"), eager(layer, x)
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    kept = [predictor.run([paddle.to_tensor(x)])[0] for _ in range(4)]
    handle.copy_from_cpu(x)
    x[:] = 0
    predictor.run()
    output.copy_to_cpu()[:] = 0
    kept.append(output.copy_to_cpu())
    predictor.run([x])
    for each in kept:
        np.testing.assert_allclose(np.asarray(each), expected, **CLOSE)


def test_a_result_that_is_a_weight_or_an_input_is_a_copy(tmp_path):
    class Echo(nn.Linear):
        def forward(self, x):
            return x.reshape([-1]), self.weight.t()

    layer, x = Echo(2, 2), np.ones((1, 2), "float32")
    predictor = predictor_of(saved(layer, tmp_path, [None, 2]))
    for each in predictor.run([x]):
        each.zero_()
    assert x.all()
    np.testing.assert_array_equal(predictor.run([x])[1].numpy(), layer.weight.numpy().T)


def test_a_shared_tensor_is_read_in_place(convnet, rng):
    layer, files = convnet
    predictor, x = predictor_of(files), paddle.to_tensor(image(rng, 8))
    predictor.get_input_handle("x").share_external_data(x)
    x.scale_(2.0)
    predictor.run()
    found = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    np.testing.assert_allclose(found, layer(x).numpy(), **CLOSE)


def test_the_callers_modes_do_not_matter(convnet, rng):
    files, x = convnet[1], image(rng, 9)
    expected = served(predictor_of(files), x)
    modes = (building, paddle.no_grad, torch.inference_mode)
    for mode in (*modes, lambda: paddle.amp.auto_cast(level="O2")):
        with mode():
            predictor = predictor_of(files)
            (found,) = predictor.run([x])
        np.testing.assert_array_equal(found.numpy(), expected)
        np.testing.assert_array_equal(served(predictor, x), expected)
        assert found.stop_gradient


def test_clones_run_in_parallel_on_one_copy_of_the_weights(convnet, rng):
    layer, files = convnet
    pool, start = PredictorPool(Config(*files), 4), threading.Barrier(4)
    requests = [[image(rng, 40 + at % 3) for at in range(20)] for _ in range(4)]

    def serve(index):
        start.wait()
        return [served(pool.retrieve(index), x) for x in requests[index]]

    with ThreadPoolExecutor(4) as threads:
        for inputs, results in zip(requests, threads.map(serve, range(4)), strict=True):
            for x, found in zip(inputs, results, strict=True):
                np.testing.assert_allclose(found, eager(layer, x), **CLOSE)
    assert pool.retrieve(3)._engine is pool.retrieve(0)._engine
    with pytest.raises(IndexError, match="has 4 predictors"):
        pool.retrieve(4)


def test_each_clone_has_its_own_copy_of_what_the_model_writes(tmp_path):
    class Total(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", paddle.zeros([1]))

        def forward(self, x):
            return self.total.add_(x) * 1

    predictor, one = predictor_of(saved(Total(), tmp_path, [1])), np.ones(1, "float32")
    first, second = (served(predictor, one).item() for _ in range(2))
    assert (second - first, served(predictor.clone(), one).item()) == (1, first)


def test_threads_are_set_for_the_run_alone(convnet, rng, monkeypatch):
    config, seen, call = Config(*convnet[1]), [], regions.Region.__call__
    config.set_cpu_math_library_num_threads(1000)
    monkeypatch.setattr(
        regions.Region,
        "__call__",
        lambda *args: seen.append(torch.get_num_threads()) or call(*args),
    )
    served(create_predictor(config), image(rng, 8))
    assert (set(seen), torch.get_num_threads()) == ({core_count()}, 1)


def test_bad_requests_name_their_cause_and_spoil_nothing(tmp_path):
    layer, ids = nn.Embedding(5, 2), np.array([[1, 4]])
    predictor = predictor_of(saved(layer, tmp_path, InputSpec([None, 2], "int32", "ids")))
    handle = predictor.get_input_handle("ids")
    assert (handle.shape(), handle.type()) == ([-1, 2], DataType.INT32)
    for attempt, message in [
        (predictor.run, r"\['ids'\] are not set"),
        (handle.copy_to_cpu, "holds nothing yet"),
        (lambda: predictor.get_input_handle("x"), "no input named 'x'"),
        (lambda: predictor.run([ids, ids]), "got 2 inputs"),
        (lambda: predictor.run([ids[0]]), r"has shape \[2\], but the model takes \[-1, 2\]"),
        (lambda: predictor.run([ids * 0.5]), "has dtype float64, but the model takes int32"),
        (lambda: predictor.run([ids << 32]), "do not fit in int32"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    np.testing.assert_array_equal(served(predictor, ids), eager(layer, ids))


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_unsigned_arrays_hold_integers(convnet, tmp_path, dtype):
    ids = np.array([[1, 30000]])
    predictor = predictor_of(saved(nn.Flatten(0), tmp_path, InputSpec([None, 2], "int16")))
    assert served(predictor, ids.astype(dtype)).tolist() == [1, 30000]
    with pytest.raises(ValueError, match="do not fit in int16"):
        predictor.run([np.full((1, 2), np.iinfo(dtype).max, dtype)])
    with pytest.raises(ValueError, match=f"has dtype {dtype}, but the model takes float32"):
        predictor_of(convnet[1]).run([np.full((1, 3, 32, 32), 1000, dtype)])


def test_a_bfloat16_input_takes_its_bits(tmp_path):
    predictor = predictor_of(saved(nn.ReLU(), tmp_path, InputSpec([None], "bfloat16")))
    (result,) = predictor.run([np.array([0x3FC0, 0xBF80], "uint16")])
    assert result.tolist() == [1.5, 0]


def test_a_file_of_paddles_takes_sizes_that_it_does_not_declare(real_paddle, tmp_path, rng):
    def export_and_serve(paddle, prefix, images):
        from paddle import inference

        layer = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.AdaptiveAvgPool2D(1))
        paddle.jit.save(layer, prefix, [paddle.static.InputSpec([1, 3, 32, 10], name="x")])
        config = inference.Config(prefix + ".json", prefix + ".pdiparams")
        config.disable_mkldnn()
        config.disable_glog_info()
        predictor = inference.create_predictor(config)
        results = [predictor.run([paddle.to_tensor(x)])[0].numpy() for x in images]
        return predictor.get_input_names(), predictor.get_output_names(), results

    images = [image(rng, 10), image(rng, 17), image(rng, 10, batch=3), image(rng, 10)]
    *names, expected = real_paddle(export_and_serve, str(tmp_path / "theirs"), images)
    predictor = create_predictor(Config(tmp_path))
    assert [predictor.get_input_names(), predictor.get_output_names()] == names
    for x, each in zip(images, expected, strict=True):
        np.testing.assert_allclose(served(predictor, x), each, **CLOSE)


def test_it_has_paddles_names_and_numbers(real_paddle):
    def described(paddle):
        api = paddle.inference
        classes = (api.Config, api.Predictor, api.PredictorPool, api.Tensor)
        enums = (api.DataType, api.PlaceType, api.PrecisionType)
        return (
            [[name for name in dir(each) if name[0] != "_"] for each in classes],
            [{name: int(x) for name, x in each.__members__.items()} for each in enums],
            [api.get_num_bytes_of_data_type(getattr(api.DataType, x)) for x in ("INT64", "UINT8")],
            api.get_version().splitlines()[0],
        )

    (theirs, *expected), (ours, *found) = real_paddle(described), described(paddle)
    missing = {name for a, b in zip(theirs, ours, strict=True) for name in set(a) - set(b)}
    assert (missing, found) == ({"share_external_data_by_ptr_name"}, expected)
    assert paddle.inference is inference


def test_a_failed_request_leaves_no_earlier_results(convnet, rng):
    predictor = predictor_of(convnet[1])
    predictor.run([image(rng, 16)])
    with pytest.raises(ValueError, match="shape"):
        predictor.run([image(rng, 16)[0]])
    with pytest.raises(ValueError, match="holds nothing"):
        predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
