"""Small detectors pass between us and real Paddle, and run at sizes that they were not saved at."""

import numpy as np
import pytest

import oarlock as paddle
from exchange.detectors import save_detector
from exchange.running import run_model
from oarlock.exchange.messages import ProgramMessage

KINDS = ["yolo", "ssd", "rcnn"]


def save_in_paddle(paddle, *arguments):
    from tests.exchange import detectors

    detectors.save_detector(paddle, *arguments)


def run_loaded(paddle, prefix, feed):
    return [each.numpy() for each in paddle.jit.load(prefix)(*map(paddle.to_tensor, feed.values()))]


def feeds():
    rng = np.random.default_rng(0)
    for count, *size in ((1, 32, 48), (3, 64, 48)):
        image = rng.standard_normal((count, 3, *size), "float32")
        yield {"image": image, "sizes": np.int32([size] * count)}


def assert_same(ours, theirs):
    assert len(theirs[0]) > 3
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("is_pir", [True, False], ids=["json", "pdmodel"])
@pytest.mark.parametrize("kind", KINDS)
def test_we_load_paddles_detector(kind, is_pir, tmp_path, real_paddle):
    real_paddle(save_in_paddle, kind, prefix := str(tmp_path / "model"), is_pir)
    for feed in feeds():
        expected = [array for _, array in real_paddle(run_model, prefix, feed, is_pir)]
        assert_same(run_loaded(paddle, prefix, feed), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_paddle_loads_our_detector(kind, tmp_path, real_paddle):
    save_detector(paddle, kind, prefix := str(tmp_path / "model"))
    for feed in feeds():
        assert_same(run_loaded(paddle, prefix, feed), real_paddle(run_loaded, prefix, feed))


def test_the_oldest_nms_marks_that_it_found_nothing(tmp_path, real_paddle):
    real_paddle(save_in_paddle, "yolo", prefix := str(tmp_path / "model"), False, "multiclass_nms")
    model = paddle.jit.load(prefix)
    for feed in feeds():
        ((_, expected),) = real_paddle(run_model, prefix, feed, False)
        assert_same([model(*map(paddle.to_tensor, feed.values())).numpy()], [expected])
    # Every score is then a quarter, which is under the threshold.
    assert model(paddle.zeros([1, 3, 8, 8]), paddle.to_tensor([[8, 8]], "int32")).tolist() == [[-1]]


def test_multiclass_nms2_is_the_third_without_counts(tmp_path, real_paddle):
    """Paddle 3 no longer has the op, so its file is made from one with the third."""
    real_paddle(save_in_paddle, "yolo", prefix := str(tmp_path / "model"), False)
    feed, path = next(feeds()), tmp_path / "model.pdmodel"
    expected = [array for _, array in real_paddle(run_model, prefix, feed, False)]
    model = ProgramMessage.FromString(path.read_bytes())
    ops = model.blocks[0].ops
    assert ops.pop().type == "fetch"
    (op,) = (each for each in ops if each.type == "multiclass_nms3")
    op.type = "multiclass_nms2"
    op.outputs.remove(next(each for each in op.outputs if each.parameter == "NmsRoisNum"))
    path.write_bytes(model.SerializeToString())
    assert_same(run_loaded(paddle, prefix, feed), expected[:2])
