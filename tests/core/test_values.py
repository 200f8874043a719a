"""Making tensors, reading them back, and changing or copying them."""

import copy
import pickle

import numpy as np
import pytest
import torch

import oarlock as paddle


@pytest.mark.parametrize(
    "arguments",
    [
        "1",
        "1.5",
        "True",
        "1 + 2j",
        "[]",
        "[[1, 2], [3, 4]]",
        "(1, 2.5)",
        "[True, 2]",
        "[2**40]",
        "np.float64(1.5)",
        "np.int32(3)",
        "np.arange(3.0)",
        "np.arange(6, dtype='int32').reshape(2, 3).T[::-1]",
        "np.array([16320, 0], 'uint16')",
        "np.zeros((0, 2), 'float16')",
        "[np.ones(2), np.zeros(2)]",
        "[np.ones(2, 'float16')]",
        "[np.ones(2, 'int32')]",
        "[np.float32(1), np.float32(2)]",
        "[0.1], 'float64'",
        "[1.7, -1.7], 'int32'",
        "[0, 2], bool",
        "[1.5], np.float16",
        "[1.5, 3.0], 'bfloat16'",
        "[1.5], paddle.float64",
        "paddle.to_tensor([1, 2]), 'float32'",
        "[paddle.to_tensor(1.0), paddle.to_tensor(2.0)]",
        "[1.0], stop_gradient=False",
    ],
)
def test_to_tensor_matches_paddle(same_as_paddle, arguments):
    def run(paddle, arguments):
        x = eval(f"paddle.to_tensor({arguments})")
        return x, str(x.dtype), list(x.shape), x.ndim, int(x.size), x.stop_gradient, x.is_leaf

    same_as_paddle(run, arguments, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        ([[1], [2, 3]], None, "ragged"),
        ("text", None, "str"),
        (None, None, "NoneType"),
        ([2**70], None, "cannot make a tensor"),
        (np.ones(1, "uint32"), None, "not a supported dtype"),
        ([1], "float8", "not a supported dtype"),
        ([paddle.to_tensor([1]), paddle.to_tensor([1, 2])], None, "shapes"),
    ],
)
def test_bad_data_is_explained(data, dtype, message):
    with pytest.raises((TypeError, ValueError), match=message):
        paddle.to_tensor(data, dtype)


def test_the_default_dtype_applies_to_python_floats_only(same_as_paddle):
    def run(paddle):
        paddle.set_default_dtype("float64")
        try:
            made = [paddle.to_tensor(each) for each in (0.1, [0.1], 1, 1j, np.ones(1, "float32"))]
            return paddle.get_default_dtype(), made
        finally:
            paddle.set_default_dtype("float32")

    same_as_paddle(run, rtol=0, atol=0)
    with pytest.raises(TypeError, match="floating"):
        paddle.set_default_dtype("int32")


def test_conversions_copy():
    array, other = np.ones(2, "float32"), torch.ones(2)
    tensors = [paddle.to_tensor(array), paddle.to_tensor(other), paddle.Tensor(array)]
    tensors.append(paddle.to_tensor(source := paddle.to_tensor(array)))
    array[0] = other[0] = source[0] = 5
    for tensor in tensors:
        tensor.numpy()[1] = np.asarray(tensor)[1] = 7
        assert tensor.tolist() == [1, 1]


def test_python_sees_the_values_as_under_paddle(same_as_paddle):
    def run(paddle):
        x, half = paddle.to_tensor([[1.5, 2.0], [3.0, 4.0]]), paddle.to_tensor(2.5)
        return [
            [x.tolist(), x.item(2), x.item(0, 1), len(x), list(x), np.array(x), x.element_size()],
            [float(half), int(half), bool(half), f"{half:.2f}", f"{half}", half.item()],
            ["abc"[paddle.to_tensor(1)], np.array(x, "int64"), x.T.is_contiguous(), x.dim()],
            [x.shape == (2, 2), x.shape == [2, 2], x.shape != (2, 3), x.size(0), x.size + 1],
            [list(x.shape[:1]), [*x.shape, 3], repr(x.shape), str(x.dtype), x.dtype.name],
            [repr(x.place), x.place.is_cpu_place(), x.place.is_gpu_place()],
        ]

    same_as_paddle(run)


def test_only_one_element_is_a_number():
    assert float(paddle.to_tensor([1.5])) == 1.5
    for convert in (bool, float, int):
        with pytest.raises(ValueError, match=r"shape \[2\]"):
            convert(paddle.to_tensor([1.0, 2.0]))
    with pytest.raises(TypeError, match="not an index"):
        range(paddle.to_tensor(2.5))
    with pytest.raises(TypeError, match="0-D"):
        iter(paddle.to_tensor(2.0))


def test_bfloat16_gives_bits_only_to_those_who_ask_for_no_type():
    x = paddle.to_tensor([1.5], "bfloat16")
    assert x.numpy().tolist() == [0x3FC0]
    assert x.tolist() == np.array(x, "float32").tolist() == [1.5]
    assert paddle.to_tensor(x.numpy(), "bfloat16").tolist() == [1.5]


def test_uint16_converts_as_under_paddle(same_as_paddle):
    same_as_paddle(
        "lambda paddle: [paddle.to_tensor(np.array([16320], 'uint16'), dtype)"
        " for dtype in ('float32', 'int64', 'bfloat16')]"
    )


def test_casts_match_paddle(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([-1.7, 0.0, 300.1], stop_gradient=False)
        made = [x.astype("int32"), x.cast("bool"), x.to("float16"), x.to("cpu", "float64")]
        made += [x.to(made[3]), x.to(dtype=paddle.float64), x.cpu(), x.clone(), x.detach()]
        return made, [each.stop_gradient for each in made[2:]]

    same_as_paddle(run)


def test_set_value_writes_through_and_keeps_the_leaf():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    view = x.detach()
    for value in (np.array([3, 4], "float32"), paddle.to_tensor([5, 6], "float16"), [7, 8]):
        x.set_value(value)
        assert view.tolist() == np.array(value).tolist()
    assert (x.is_leaf, x.stop_gradient, x.dtype) == (True, False, paddle.float32)
    for value, message in ((np.ones(1, "float32"), "shape"), (np.ones(2, "int64"), "int64")):
        with pytest.raises((TypeError, ValueError), match=message):
            x.set_value(value)
    assert x.tolist() == [7, 8]


def test_data_matches_paddle(same_as_paddle):
    def run(paddle):
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        x.data[0] = 3.0
        hidden = x * 2
        hidden.data = paddle.to_tensor([5.0, 6.0])
        (hidden * hidden).sum().backward()
        seen = [x.numpy(), x.data.stop_gradient, x.grad.numpy()]
        x.clear_gradient(False)
        x.data = other = paddle.to_tensor([1.0, 2.0, 3.0], "float64")
        return seen, x, x.stop_gradient, x.data_ptr() == other.data_ptr()

    same_as_paddle(run)


def test_new_data_trains_while_an_old_graph_is_alive():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    old = (x * 2).sum()
    old.backward()
    x.data = paddle.to_tensor([1.0, 2.0, 3.0])
    (x * 2).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="data"):
        x.data = np.ones(3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_leaves(duplicate):
    attr = paddle.ParamAttr(learning_rate=0.5, need_clip=False)
    weight = paddle.nn.Linear(2, 1, weight_attr=attr).weight
    weight.sum().backward()
    for original in (weight, weight * 2, weight.detach().astype("bfloat16")):
        before, (twin, same) = original.tolist(), duplicate([original, original])
        assert twin is same
        assert (type(twin), twin.dtype, twin.tolist()) == (type(original), original.dtype, before)
        assert (twin.stop_gradient, twin.is_leaf, twin.grad) == (original.stop_gradient, True, None)
        twin.set_value([[9.0], [9.0]])
        assert original.tolist() == before
    twin = duplicate(weight)
    assert (twin.optimize_attr, twin.need_clip) == ({"learning_rate": 0.5}, False)
    assert duplicate(paddle.float16) is paddle.float16
    assert duplicate([weight.shape, weight.size, weight.place]) == [[2, 1], 2, weight.place]


def test_parameters_match_paddle(same_as_paddle):
    def run(paddle):
        import copy

        weight = paddle.nn.Linear(2, 1).weight
        seen = [weight.name, weight.persistable, weight.trainable, copy.deepcopy(weight).name]
        weight.trainable = False
        return seen, weight.stop_gradient, isinstance(weight, paddle.Tensor)

    same_as_paddle(run)
