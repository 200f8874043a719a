"""What the files hold, and that Oarlock and Paddle read each other's."""

import argparse
import collections
import io
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import oarlock as paddle
from oarlock.checkpoint import layouts, pickling, unpickling
from oarlock.core.provenance import provenance_of
from support.real_paddle import plain

KINDS = ["state dict", "optimizer", "nested", "tensor", "arrays"]


def save_sample(paddle, kind, path, protocol=4, **options):
    def tensor(name, values, dtype):
        result = paddle.to_tensor(np.array(values)).astype(dtype)
        result.name = name
        return result

    dtypes = ["bfloat16", "bool", "float16", "float32", "float64", "int64", "uint8"]
    state = {each: tensor(f"{each}.w_0", [[0, 1.5, 200], [3, 4, 5]], each) for each in dtypes}
    state |= {"void": tensor("void", np.ones((0, 2)), "float32"), "zero_d": tensor("z", 7, "int32")}
    schedule = {"LR_Scheduler": {"last_epoch": 3, "last_lr": 0.25}}
    sample = {
        "state dict": state,
        "optimizer": state | schedule,
        "nested": {
            "model": state,
            "optimizer": {"master_weights": {"w": state["float32"]}} | schedule,
            "scaler": {"scale": np.array([8.0], "float32"), "dynamic": True},
            "rng": [state["uint8"]],
            "notes": ("é", None, 2**70, np.float32(0.5)),
        },
        "tensor": state["bfloat16"],
        "arrays": {"scale": np.array([8.0], "float32"), "step": 3},
    }[kind]
    paddle.save(sample, path, protocol, **options)


def describe_file(paddle, path, options):
    def described(value):
        if isinstance(value, dict):
            return {key: described(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [type(value).__name__, *map(described, value)]
        if isinstance(value, paddle.Tensor):
            name = value.name if "w_0" in value.name else None
            return ["Tensor", name, str(value.dtype), value.stop_gradient, value]
        return value

    return described(paddle.load(path, **options))


def round_trip(obj, protocol=4, **options):
    buffer = io.BytesIO()
    paddle.save(obj, buffer, protocol)
    buffer.seek(0)
    return paddle.load(buffer, **options)


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_both_frameworks_read_both_files(real_paddle, same_as_paddle, tmp_path, kind, protocol):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    save_sample(paddle, kind, ours, protocol)
    real_paddle(save_sample, kind, theirs, protocol)
    for options in ({}, {"return_numpy": True}, {"keep_name_table": True}):
        for path in (ours, theirs):
            same_as_paddle(describe_file, path, options, rtol=0, atol=0)
    np.testing.assert_equal(*(real_paddle(describe_file, path, {}) for path in (ours, theirs)))


def train_and_save(paddle, source, target):
    """Two steps of AdamW, from the files at `source` if given, saved at `target`."""
    with paddle.utils.unique_name.guard():
        model = paddle.nn.Linear(3, 2)
        schedule = paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
        optimizer = paddle.optimizer.AdamW(schedule, parameters=model.parameters())
        if source:
            model.set_state_dict(paddle.load(f"{source}.pdparams"))
            optimizer.set_state_dict(paddle.load(f"{source}.pdopt"))
        for _ in range(2):
            model(paddle.to_tensor([[1.0, -2.0, 0.5]])).sin().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()
    paddle.save(model.state_dict(), f"{target}.pdparams")
    paddle.save(optimizer.state_dict(), f"{target}.pdopt")
    return dict(model.state_dict())


def test_either_framework_resumes_the_others_training(real_paddle, same_as_paddle, tmp_path):
    ours, theirs, later = (str(tmp_path / name) for name in ("ours", "theirs", "later"))
    train_and_save(paddle, None, ours)
    real_paddle(train_and_save, None, theirs)
    for source in (ours, theirs):
        same_as_paddle(train_and_save, source, later)


def test_both_frameworks_read_both_safetensors_files(real_paddle, tmp_path):
    def save_flat(paddle, path):
        values = paddle.to_tensor([[1.5, -2.0, 3.0]])
        state = {name: values.astype(name) for name in ("bfloat16", "float16", "float32", "int64")}
        paddle.save(state, path, safetensors=True)

    ours, theirs, options = str(tmp_path / "ours"), str(tmp_path / "theirs"), {"safetensors": True}
    save_flat(paddle, ours)
    real_paddle(save_flat, theirs)
    expected = real_paddle(describe_file, theirs, options)
    np.testing.assert_equal(real_paddle(describe_file, ours, options), expected)
    for path in (ours, theirs):
        np.testing.assert_equal(plain(describe_file(paddle, path, options)), expected)


def test_safetensors_take_tied_weights_views_and_buffers():
    weight, buffer = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]]), io.BytesIO()
    state = {"a": weight, "b": weight, "c": weight.T, "d": weight[1, 1], "e": np.arange(2)}
    paddle.save(state, buffer, safetensors=True)
    np.testing.assert_equal(safetensors.numpy.load(buffer.getvalue()), plain(state))
    buffer.seek(0)
    with pytest.raises(ValueError, match="pass safetensors=True"):
        paddle.load(buffer)
    buffer.seek(0)
    np.testing.assert_equal(paddle.load(buffer, safetensors=True, return_numpy=True), plain(state))
    with pytest.raises(ValueError, match="'step' is int"):
        paddle.save({"step": 1}, buffer, safetensors=True)


def test_a_version_1_file_still_loads():
    loaded = paddle.load(Path(__file__).with_name("version_1.pdparams"))
    weight = loaded["model"]["weight"]
    assert (weight.name, weight.dtype, weight.tolist()) == ("w_0", paddle.bfloat16, [1.5, -2.0])
    assert (loaded["tokens"].dtype, loaded["tokens"].tolist()) == (np.uint16, [1, 50000])
    assert loaded["step"] == 3


def test_a_safetensors_file_of_parts_version_1_says_where_they_lie():
    contents = Path(__file__).with_name("parts_version_1.safetensors").read_bytes()
    part = paddle.load(io.BytesIO(contents), safetensors=True)["weight"]
    assert part.tolist() == [[1.5, -2.0]] and provenance_of(part).offsets == (0, 2)
    with pytest.raises(ValueError, match="damaged"):
        paddle.load(io.BytesIO(contents.replace(b"[0, 2]", b"[0, 0]")), safetensors=True)


@pytest.mark.parametrize("protocol", [2, 3])
def test_large_arrays_are_split_as_paddle_expects(monkeypatch, same_as_paddle, tmp_path, protocol):
    monkeypatch.setattr(layouts, "_LARGEST_WHOLE_BYTES", 21)
    monkeypatch.setattr(layouts, "_SLICE_BYTES", 21)
    values, path = np.arange(12, dtype="float32").reshape(3, 4), tmp_path / "split"
    paddle.save({"w": paddle.to_tensor(values)}, path, protocol)
    assert pickle.loads(path.read_bytes())["w@@.2"].tolist() == [10, 11]
    same_as_paddle(describe_file, str(path), {})
    np.testing.assert_array_equal(paddle.load(path)["w"].numpy(), values, strict=True)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_any_layout_in_memory_is_streamed_in_order(monkeypatch, rng, protocol):
    monkeypatch.setattr(pickling, "_CHUNK_BYTES", 48)
    values = rng.normal(size=(30, 7))
    tensor = paddle.to_tensor(values, stop_gradient=False)
    arrays = [np.asfortranarray(values), values[::-2], values.astype(">f4"), values * 1j]
    loaded = round_trip([tensor.T, tensor[:, 1], *arrays], protocol)
    np.testing.assert_equal(plain(loaded), [values.T, values[:, 1], *arrays])


@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 4}, {"safetensors": True}])
def test_the_order_of_a_state_dict_is_kept(monkeypatch, tmp_path, options):
    monkeypatch.setattr(layouts, "_LARGEST_WHOLE_BYTES", 21)
    state = {"w": paddle.ones([9]), "b": paddle.ones([1], "float64"), "n": paddle.ones([2])}
    paddle.save(state, tmp_path / "state", **options)
    assert list(paddle.load(tmp_path / "state", safetensors="safetensors" in options)) == [*state]


def test_protocol_2_bytes_are_decoded_across_blocks(monkeypatch, rng):
    monkeypatch.setattr(unpickling, "_BLOCK_BYTES", 7)
    values = ["é", b"\xe9", "é", "latin1", b"latin1", bytes(range(256)), {"w": rng.normal(size=99)}]
    loaded = paddle.load(io.BytesIO(pickle.dumps(values, 2)), return_numpy=True)
    np.testing.assert_equal(loaded, values)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_no_second_copy_of_a_tensor_is_held(monkeypatch, rng, tmp_path, protocol):
    monkeypatch.setattr(pickling, "_CHUNK_BYTES", 2**16)
    monkeypatch.setattr(unpickling, "_BLOCK_BYTES", 2**16)
    values, ours, theirs = rng.normal(size=2**20), tmp_path / "ours", tmp_path / "theirs"
    theirs.write_bytes(pickle.dumps({"w": values}, protocol))
    state = {"w": paddle.to_tensor(values)}

    def peak(function, *args):
        tracemalloc.start()
        try:
            function(*args)
            return tracemalloc.get_traced_memory()[1] / values.nbytes
        finally:
            tracemalloc.stop()

    assert peak(paddle.save, state, ours, protocol) < 0.25
    assert all(1 <= peak(paddle.load, path) < 1.25 for path in (ours, theirs))


def test_loaded_tensors_can_be_written_to():
    state = {"a": (tensor := paddle.to_tensor(np.zeros(1000))), "b": tensor}
    loaded = round_trip(state)
    loaded["a"][0] = 1
    assert (loaded["a"][0].item(), loaded["b"][0].item()) == (1, 0)


@pytest.mark.parametrize("company", [{}, {"w": paddle.to_tensor([1.0])}])
@pytest.mark.parametrize("nest", [False, True])
def test_arrays_that_look_like_tensors_come_back_unchanged(company, nest):
    own = {"ids": np.array([1, 50000], "uint16"), "pair": ("a", np.ones(2)), "s": np.array(["x"])}
    loaded = round_trip(company | ({"own": own} if nest else own))
    assert all(isinstance(loaded.pop(key), paddle.Tensor) for key in company)
    assert repr(loaded["own"] if nest else loaded) == repr(own)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_plain_values_come_back_unchanged(protocol):
    values = [{1, 2}, frozenset("a"), b"", b"\xff", 1j, range(3), slice(1), (), {(1, 2): [None]}]
    values += [collections.OrderedDict(b=1, a=2), np.int8(3), np.dtype("float16"), bytearray(2)]
    assert repr(round_trip(values, protocol)) == repr(values)


def test_container_subclasses_become_plain():
    tensor = paddle.to_tensor([1.0])
    loaded = round_trip([tensor.shape, collections.defaultdict(list, w=tensor)])
    assert [type(each) for each in loaded] == [list, dict]
    assert loaded[1]["w"].tolist() == [1.0]


def test_a_buffer_holds_one_object_after_another(real_paddle):
    def load_two(paddle, contents):
        import io

        buffer = io.BytesIO(contents)
        return paddle.load(buffer).tolist(), paddle.load(buffer)

    buffer = io.BytesIO()
    paddle.save(paddle.to_tensor([1, 2]), buffer)
    paddle.save({"step": 3}, buffer)
    assert load_two(paddle, buffer.getvalue()) == ([1, 2], {"step": 3})
    assert real_paddle(load_two, buffer.getvalue()) == [[1, 2], {"step": 3}]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_refused_file_runs_nothing(tmp_path, protocol):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(ValueError, match=r"io\.open"):
        paddle.load(io.BytesIO(pickle.dumps(np.array([Opens()]), protocol)))
    assert not (tmp_path / "made").exists()


def test_what_cannot_be_saved_is_explained():
    loop = []
    loop.append(loop)
    for obj, message in [
        (paddle.nn.Linear(1, 1), r"Linear: save its state_dict\(\)"),
        ([argparse.Namespace(w=paddle.to_tensor(1.0))], "inside a Namespace"),
        (loop, "holds itself"),
    ]:
        with pytest.raises(ValueError, match=message):
            round_trip(obj)
    with pytest.raises(ValueError, match="protocol"):
        round_trip({}, protocol=5)
