"""Files from strangers: each loads right, or is refused by name before anything runs."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from oarlock import exchange
from oarlock.exchange.messages import ProgramMessage
from oarlock.exchange.signatures import PADDLE_OPS

# One model, which computes `expected` with a loop and a branch. Real Paddle 3.3.1 saved the first
# two.
SAMPLES = Path(__file__).with_name("samples")
FORMATS = {"theirs": ".json", "older": ".pdmodel", "ours": ".json"}
X = np.float32([[1, 2], [3, -5], [0.5, 0]])


def expected(x):
    for _ in range(3):
        x = x @ [[1, 2], [0, -1]] + [0.5, 1] if x.sum() > 0 else -x
    return np.maximum(x[:, 0], x[:, 0] / 4)


@pytest.fixture(params=FORMATS)
def sample(request, tmp_path):
    for each in SAMPLES.glob(f"{request.param}.*"):
        shutil.copy(each, tmp_path / f"model{each.suffix}")
    return tmp_path / f"model{FORMATS[request.param]}"


def load(path):
    return paddle.jit.load(path.with_suffix(""))


def edit(path, change_json, change_message):
    if path.suffix == ".json":
        document = json.loads(path.read_bytes())
        change_json(document["program"]["regions"][0]["blocks"][0]["ops"])
        path.write_text(json.dumps(document))
    else:
        change_message((program := ProgramMessage.FromString(path.read_bytes())).blocks[0].ops)
        path.write_bytes(program.SerializeToString())


@pytest.mark.parametrize("x", [X, -X, X[:1]], ids=range(3))
def test_each_format_loads(sample, x):
    np.testing.assert_allclose(load(sample)(paddle.to_tensor(x)), expected(x), 1e-6)


def test_every_op_that_we_lack_is_named_at_once(sample):
    def rename_in_json(ops):
        for op in ops:
            op["#"] = {"1.leaky_relu": "1.first", "1.reshape": "1.second"}.get(op["#"], op["#"])

    def rename_in_message(ops):
        for op in ops:
            op.type = {"leaky_relu": "first", "reshape2": "second"}.get(op.type, op.type)

    edit(sample, rename_in_json, rename_in_message)
    with pytest.raises(ValueError, match=rf"{sample.name}: .*lacks: first, second$"):
        load(sample)


@pytest.mark.parametrize("value", [True, False])
def test_an_attribute_that_could_change_a_result_is_refused(sample, value):
    attribute = {"N": "fuse_relu", "AT": {"#": "0.a_bool", "D": value}}
    edit(
        sample,
        lambda ops: [op["A"].append(attribute) for op in ops if op["#"] == "1.leaky_relu"],
        lambda ops: [
            x.attrs.add(name="fuse_relu", type=6, b=value) for x in ops if "relu" in x.type
        ],
    )
    if value:
        with pytest.raises(ValueError, match="lacks: leaky_relu with fuse_relu=True"):
            load(sample)
    else:
        np.testing.assert_allclose(load(sample)(paddle.to_tensor(X)), expected(X), 1e-6)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + data, "more than the model's 2"),
        (lambda data: b"", "has 0 tensors"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1" * 3, "damaged"),
        (lambda data: data.replace(b"\x10\x02\x10\x02", b"\x10\x01\x10\x04"), r"\[1, 4\]"),
        (lambda data: data.replace(b"\x08\x05", b"\x08\x02"), "float32 .* int32"),
    ],
)
def test_wrong_weights_are_an_error_that_names_both_files(sample, damage, words):
    weights = sample.with_suffix(".pdiparams")
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(ValueError, match=rf"model\.pdiparams .*{sample.name}: .*{words}"):
        load(sample)


def test_missing_weights_are_named(sample):
    sample.with_suffix(".pdiparams").unlink()
    with pytest.raises(ValueError, match=r"model\.pdiparams: there is no such file"):
        load(sample)


def test_a_checkpoint_is_not_taken_for_damaged_weights(sample):
    paddle.save({"w": paddle.ones([2])}, sample.with_suffix(".pdiparams"))
    with pytest.raises(ValueError, match="it is a checkpoint"):
        load(sample)


@pytest.mark.parametrize("sample", ["ours"], indirect=True)
def test_one_wrong_bit_in_our_weights_is_found(sample):
    data = bytearray(sample.with_suffix(".pdiparams").read_bytes())
    data[-2] ^= 1
    sample.with_suffix(".pdiparams").write_bytes(data)
    with pytest.raises(ValueError, match="checksum"):
        load(sample)


@pytest.mark.parametrize("sample", ["theirs"], indirect=True)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("start", ["", "\n", "\r\n  "])
def test_a_file_that_an_editor_saved_again_loads(sample, encoding, start):
    text = json.dumps(json.loads(sample.read_bytes()), indent=2).replace("\n", "\r\n")
    sample.write_bytes((start + text).encode(encoding))
    np.testing.assert_allclose(load(sample)(paddle.to_tensor(X)), expected(X), 1e-6)


@pytest.mark.parametrize("sample", ["theirs"], indirect=True)
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d, ops: d["base_code"].update(version=5), "version 5"),
        (lambda d, ops: ops[0]["O"]["TT"]["D"].__setitem__(1, [2**40] * 2), "too large"),
        (lambda d, ops: ops[-1]["I"][0].update({"%": 999}), "damaged"),
        (lambda d, ops: ops.pop(), "nothing to fetch"),
        (lambda d, ops: nest(ops, 33), "nested more than 32"),
    ],
)
def test_a_damaged_program_is_named(sample, change, words):
    document = json.loads(sample.read_bytes())
    change(document, document["program"]["regions"][0]["blocks"][0]["ops"])
    sample.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"model\.json: .*{words}"):
        load(sample)


def nest(ops, depth):
    inner = []
    for _ in range(depth):
        region = {"blocks": [{"args": [], "ops": inner}]}
        inner = [{"#": "1.while", "I": [{"%": 1}], "O": [], "regions": [region]}]
    ops += inner


def test_changed_bytes_load_or_are_refused_by_name(sample):
    original, draw = sample.read_bytes(), random.Random(0)
    for _ in range(60):
        data, at = bytearray(original), draw.randrange(len(original))
        data[at : at + draw.choice([1, 1, 1, 40, len(data)])] = draw.choice([b"0", b"7", b"\xff"])
        sample.write_bytes(data)
        try:
            assert exchange.read_model(*exchange.model_paths(str(sample.with_suffix("")))).outputs
        except ValueError as error:
            assert sample.name in str(error)


def test_only_paddles_files_take_sizes_that_they_do_not_declare(real_paddle, tmp_path):
    def save(paddle, prefix):
        main = paddle.static.Program()
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(main):
            x = paddle.static.data("x", [2, 4], "float32")
            y = x.sum(0) / paddle.shape(x)[0].astype("float32")
            paddle.static.save_inference_model(prefix, [x], [y], paddle.static.Executor())

    real_paddle(save, str(tmp_path / "theirs"))
    save(paddle, str(tmp_path / "ours"))
    assert paddle.jit.load(tmp_path / "theirs")(paddle.ones([5, 3])).tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match=r"\[5, 3\]"):
        paddle.jit.load(tmp_path / "ours")(paddle.ones([5, 3]))


@pytest.mark.parametrize("is_test", [True, False])
def test_paddles_attention_drops_weights_only_in_training(is_test):
    ones = paddle.ones([1, 32, 1, 4])
    result = PADDLE_OPS["flash_attn"].read(ones, ones, ones, dropout=0.5, is_test=is_test)
    assert np.allclose(result, 1) == is_test
