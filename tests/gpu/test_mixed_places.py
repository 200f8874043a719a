"""Operands from the CPU follow the others to their device. Without a GPU, `meta` is that device."""

import pytest

import oarlock as paddle


@pytest.fixture(autouse=True)
def place(device):
    with paddle.device.device_guard("meta" if device.type == "cpu" else device):
        yield paddle.ones([1]).place


def with_its_shape(x):
    shape = paddle.shape(x)
    return x * shape.astype("float32"), paddle.concat([shape, paddle.ones([1], "int64")])


def test_a_shape_mixes_with_tensors_on_the_device(place):
    product, joined = with_its_shape(paddle.ones([3, 2]))
    assert (product.place, joined.place, joined.shape) == (place, place, [3])
    if paddle.get_device() != "meta":
        assert (product[0].tolist(), joined.tolist()) == ([3, 2], [3, 2, 1])


def test_another_error_is_still_reported():
    with pytest.raises(ValueError, match="add"):
        paddle.ones([3]) + paddle.ones([2], device="cpu")


def test_so_it_does_in_a_static_graph(graph, place):
    results = with_its_shape(graph.input([[1.0, 1.0]] * 3, shape=[-1, 2]))
    found = graph.executor.run(graph.main, graph.feed, list(results), return_numpy=False)
    assert [(each.place, each.shape) for each in found] == [(place, [3, 2]), (place, [3])]
