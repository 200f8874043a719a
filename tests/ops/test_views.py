"""Indexing, and what a write through a view reaches."""

import numpy as np
import pytest

import oarlock as paddle


def write_through(paddle, view):
    x = paddle.arange(12.0).reshape([3, 1, 4]).clone()
    eval(view)[...] = -1.0
    return x


@pytest.mark.parametrize(
    "view",
    [
        "x[1]",
        "x[:, 0, 1::2]",
        "x[paddle.to_tensor(1)]",
        "x[[1]]",
        "x.reshape([4, 3])[1]",
        "x.flatten()[5:]",
        "x.squeeze(1)[0]",
        "x.unsqueeze(0)",
        "x.T[0]",
        "x.split(2, -1)[1]",
        "x.unbind()[2]",
        "x.unstack()[2]",
        "x.expand([3, 2, 4])[:, 0]",
        "x.expand_as(x)",
        "x.moveaxis(0, 1)",
        "x.squeeze().diagonal()",
        "x.flip(0)",
        "x.tile([1])",
    ],
)
def test_which_results_share_memory(same_as_paddle, view):
    same_as_paddle(write_through, view)


def test_a_view_is_not_cast():
    x = paddle.zeros([2, 2], "bfloat16")
    with paddle.amp.auto_cast(level="OD", dtype="bfloat16"):
        x.T[0].fill_(1)
    assert x.tolist() == [[1, 0], [1, 0]]


def in_place_chain(paddle):
    x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], stop_gradient=False)
    y = x * 1
    y.scale_(2.0, 1.0).add_(x).clip_(0, 11).reshape_([4]).unsqueeze_(0).sqrt_()
    y.backward()
    return y, x.grad


def test_gradients_pass_through_in_place_ops(same_as_paddle):
    same_as_paddle(in_place_chain)


def random_index(rng, shape):
    def bound(size):
        return rng.choice([None, *range(-size - 1, size + 2)])

    index = [
        int(rng.integers(-size, size))
        if rng.random() < 0.25
        else slice(bound(size), bound(size), rng.choice([None, 1, 2, -1, -2, -3]))
        for size in shape
    ]
    start, stop = sorted(rng.integers(0, len(shape) + 1, 2))
    index[start:stop] = [...]
    index.insert(rng.integers(len(index) + 1), None)
    return tuple(index)


def test_random_indices_agree_with_numpy(rng):
    for _ in range(300):
        array = np.arange(60).reshape(3, 4, 5)
        x, index = paddle.to_tensor(array), random_index(rng, array.shape)
        np.testing.assert_array_equal(x[index].numpy(), array[index], strict=True)
        x[index] = array[index] = -array[index]
        np.testing.assert_array_equal(x.numpy(), array)


def test_assignment_with_a_backward_slice_and_a_mask():
    array = np.zeros((3, 4))
    x = paddle.to_tensor(array)
    x[[True, False, True], ::-2] = array[[True, False, True], ::-2] = [[1, 2], [3, 4]]
    np.testing.assert_array_equal(x.numpy(), array)


def test_assignment_from_overlapping_memory():
    x = paddle.arange(6).reshape([3, 2])
    x[1:, 0] = x[:-1, 0]
    assert x[:, 0].tolist() == [0, 0, 2]


def test_uint8_indices_are_not_a_mask():
    assert paddle.arange(5, 7)[np.uint8([1, 0])].tolist() == [6, 5]


@pytest.mark.parametrize("position", [3, -4])
@pytest.mark.parametrize(
    "call",
    [
        "x[n]",
        "x[i[0]]",
        "x[i]",
        "x[::-1, i]",
        "x.__setitem__(i, 1)",
        "x.gather(i)",
        "x.gather(i, 1)",
        "x.gather_nd(i)",
        "x.scatter(i, x[:1])",
        "x.scatter_nd_add(i[None], x[:1])",
        "x.index_add(i, 0, x[:1])",
        "x.index_add(i, 1, x[:, :1])",
        "x.take_along_axis(i[None], 1)",
        "x.put_along_axis(i[None], 1, 1)",
    ],
)
def test_an_index_out_of_range(call, position):
    x = paddle.zeros([3, 3])
    with pytest.raises(IndexError):
        eval(call, {"x": x, "n": position, "i": paddle.to_tensor([position])})
    assert not x.any()


@pytest.mark.parametrize("index", ["1.0", "'a'", "x[0]", "0, 0, 0", "0, 0, ::-1", "[True]"])
def test_what_is_not_an_index(index):
    with pytest.raises(IndexError):
        eval(f"x[{index}]", {"x": paddle.zeros([3, 3])})
