"""`out=` and the other general keywords. `cases/keywords.py` compares the synonyms with Paddle."""

import pickle

import pytest

import oarlock as paddle
from support.graphs import building


def test_out_keeps_its_memory_if_the_result_fits():
    out = paddle.zeros([2, 3])
    row = out[1]
    assert paddle.add(paddle.ones([2, 3]), paddle.ones([3]), out=out) is out
    assert row.tolist() == [2, 2, 2]


def test_out_takes_the_results_shape_dtype_and_gradient():
    x, out = paddle.ones([2], requires_grad=True), paddle.empty([0], "float64", requires_grad=True)
    paddle.multiply(x, x, out=out)
    out.backward()
    assert out.dtype is paddle.float32 and x.grad.tolist() == [2, 2]


def test_a_parameter_that_is_written_to_is_still_trained():
    weight = paddle.create_parameter([2], "float32")
    paddle.ones([2], out=weight)
    assert weight.tolist() == [1, 1] and weight.trainable and weight.is_leaf


def test_out_holds_each_of_several_results():
    values, indices = paddle.empty([1]), paddle.empty([1], "int64")
    result = paddle.topk(paddle.to_tensor([1.0, 5, 2]), 1, out=(values, indices))
    assert result.indices is indices and (values.item(), indices.item()) == (5, 1)


def test_out_works_in_a_graph_and_in_a_capture():
    def function(x):
        fitting, other = paddle.zeros_like(x), paddle.zeros([1])
        paddle.square(input=x, out=fitting)
        paddle.cat([x, x], dim=0, out=other)
        return fitting, other

    expected = [[4, 9], [2, 3, 2, 3]]
    captured = paddle.jit.to_static(function, full_graph=True)(paddle.to_tensor([2.0, 3]))
    assert [each.tolist() for each in captured] == expected
    with building() as graph:
        assert graph.lists(*function(graph.input([2.0, 3]))) == expected


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("x.max(dim=0)", TypeError, "write axis="),
        ("x.sort(dim=0)", TypeError, "write axis="),
        ("x.split(2, dim=0)", TypeError, "write axis="),
        ("x.gather(x.long(), dim=0)", TypeError, "write axis="),
        ("x.sum(axis=0, dim=0)", ValueError, "both 'axis' and its alias 'dim'"),
        ("x.exp(requires_grad=True)", TypeError, "requires_grad"),
        ("x.exp(out=[x, x])", TypeError, "one Tensor for each"),
        ("x.div(x, rounding_mode='up')", ValueError, "rounding_mode"),
    ],
)
def test_a_keyword_that_is_not_understood_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, {"x": paddle.ones([2])})


def test_functions_can_be_pickled():
    for function in (paddle.add, paddle.cat, paddle.linalg.svd, paddle.fft.rfft, paddle.gather):
        assert pickle.loads(pickle.dumps(function)) is function
