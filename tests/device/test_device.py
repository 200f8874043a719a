import io

import numpy as np
import pytest
import torch

import oarlock as paddle


def draw():
    return paddle.rand([3]).tolist() + paddle.randn([3]).tolist()


def test_a_seed_fixes_the_numbers():
    assert paddle.seed(7).initial_seed() == 7
    first = draw()
    paddle.seed(8)
    assert draw() != first
    paddle.seed(np.int64(7))
    assert draw() == first


@pytest.mark.parametrize("seed", [-1, 2**64, float("nan"), None])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises((TypeError, ValueError), match="seed must"):
        paddle.seed(seed)


@pytest.mark.parametrize("return_numpy", [False, True])
def test_the_state_survives_a_checkpoint(return_numpy):
    draw()
    buffer = io.BytesIO()
    paddle.save({"rng": paddle.get_rng_state()}, buffer)
    expected = draw()
    buffer.seek(0)
    paddle.set_rng_state(paddle.load(buffer, return_numpy=return_numpy)["rng"])
    assert draw() == expected


@pytest.mark.parametrize("state", [None, [], ["x"], [np.zeros(5, np.uint8)], [np.zeros(5056)]])
def test_a_refused_state_changes_nothing(state):
    before = torch.get_rng_state()
    with pytest.raises((TypeError, ValueError), match="state"):
        paddle.set_rng_state(state, "cpu")
    assert torch.equal(torch.get_rng_state(), before)


def test_the_usual_choice_of_device_works():
    before = paddle.get_device()
    place = paddle.device.set_device("gpu" if paddle.is_compiled_with_cuda() else "cpu")
    tensor = paddle.to_tensor([1.0])
    paddle.device.synchronize()
    paddle.device.cuda.empty_cache()
    assert (tensor.place, tensor.item(), paddle.device.get_device()) == (place, 1.0, before)


@pytest.mark.parametrize("name", ["tpu", "gpu:99", "cpu:x"])
def test_a_missing_device_is_refused(name):
    before = paddle.get_device()
    for call in (paddle.set_device, paddle.device.synchronize, paddle.get_rng_state):
        with pytest.raises(ValueError, match=name):
            call(name)
    assert paddle.get_device() == before


def test_unique_names_match_paddle(same_as_paddle):
    def run(paddle):
        names = paddle.utils.unique_name
        seen = [names.generate("fc"), names.generate("fc"), names.generate("conv")]
        for prefix in (None, "net/"):
            with names.guard(prefix):
                seen.append(names.generate("fc"))
        return [*seen, names.generate("fc")]

    same_as_paddle(run)


def test_a_generator_is_the_one_that_ops_draw_from():
    state = paddle.seed(3).get_state()
    first = paddle.rand([4]).tolist()
    paddle.Generator("cpu").manual_seed(3)
    assert paddle.rand([4]).tolist() == first
    paddle.Generator().set_state(state)
    assert paddle.rand([4]).tolist() == first
