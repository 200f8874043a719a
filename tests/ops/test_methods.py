"""The methods that the table of cases cannot check: those that rebind, describe or fill."""

import math

import numpy as np
import pytest

import oarlock as paddle
from support.graphs import building
from support.real_paddle import plain


def described(paddle):
    def x():
        return paddle.arange(6.0).reshape([2, 3])

    row, smaller, cleared, stored = x()[1], paddle.zeros([2]), x(), x()
    x()._share_buffer_to(smaller)
    cleared._clear_data()
    paddle.where_(stored > 2, stored, -x())
    return [
        *(row.offset, row.itemsize, row.is_cuda, row.get_device(), row.layout, str(row.device)),
        *(x().stride(), x().T.get_strides(), x().stride(-1), row.is_dist(), row.is_sparse()),
        *(row.requires_grad, x().requires_grad_().stop_gradient, row.grad_fn, x()._numel()),
        *(x()._slice(1, 2), smaller, cleared._is_initialized(), [*cleared.shape], stored),
        *(x().resize_([2, 2]), x().resize_([3, 3], True), x().set_(x(), [2], [2], 4), x().t_()),
        *(
            x().cast_("int32"),
            x().byte(),
            x().apply_(lambda t: t * 2),
            x().addmm_(x(), x().T @ x()),
        ),
        *(x().add_(x(), alpha=2), x().div_(x() + 2, rounding_mode="floor"), x()._md5sum()),
        *(paddle.broadcast_shapes([2, 1], [3], [1, 1, 1]), paddle.broadcast_shape([-1, 1], [3])),
        [*paddle.Tensor(2, 3).shape],
    ]


def test_they_answer_as_paddles_do(real_paddle):
    for ours, theirs in zip(plain(described(paddle)), real_paddle(described), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("fill", "median"),
    [
        ("exponential_(2.0)", math.log(2) / 2),
        ("cauchy_(3, 0.5)", 3),
        ("log_normal_(1.0, 0.5)", math.e),
        ("geometric_(0.75)", 0.5),
        ("bernoulli_(0.6)", 1),
        ("random_(5, 8)", 6),
    ],
)
def test_random_fills_have_their_medians(fill, median, dtype):
    paddle.seed(0)
    x = paddle.zeros([20_000], dtype)
    assert eval(f"x.{fill}") is x and x.dtype is getattr(paddle, dtype)
    assert float(x.median()) == pytest.approx(median, rel=0.04)


def test_a_tensor_that_was_detached_in_place_starts_a_graph_of_its_own():
    x = paddle.ones([2], requires_grad=True)
    y = (x * 2).detach_().requires_grad_()
    y.square().backward()
    assert x.grad is None and y.grad.tolist() == [4, 4]


def test_half_with_a_complex_number_is_complex64():
    assert (paddle.ones([2], "float16") * 1j).tolist() == [1j, 1j]
    assert (paddle.ones([2], "float16") + paddle.to_tensor(1j)).dtype is paddle.complex64


def test_a_tensor_array_is_a_list():
    array = paddle.tensor.create_array("float32", [paddle.ones([1])])
    for position in (1, 0):
        paddle.tensor.array_write(paddle.zeros([2]), paddle.to_tensor([position]), array)
    assert paddle.tensor.array_length(array) == 2
    assert paddle.tensor.array_read(array, paddle.to_tensor([0])).tolist() == [0, 0]
    with pytest.raises(IndexError, match="from 0 to 2"):
        paddle.tensor.array_write(array[0], paddle.to_tensor([5]), array)


def test_a_programs_state_can_be_taken_by_kind_and_from_another_scope():
    with building() as graph:
        weight = paddle.create_parameter([1], "float32", "weight")
        paddle.optimizer.Momentum().minimize(weight.sum())
        scope = paddle.static.Scope()
        graph.executor.run(graph.startup, scope=scope)
        kinds = [set(graph.main.state_dict(mode, scope)) for mode in ("param", "opt", "all")]
    assert kinds[0] == {"weight"} and kinds[1] == kinds[2] - kinds[0] != set()


def test_low_rank_factors_rebuild_a_matrix_of_that_rank():
    paddle.seed(0)
    x = paddle.randn([9, 2]) @ paddle.randn([2, 7])
    for (u, s, v), expected in ((x.svd_lowrank(2), x), (x.pca_lowrank(2), x - x.mean(0))):
        np.testing.assert_allclose(u * s @ v.T, expected, atol=1e-4)


def test_masked_softmaxes():
    x = paddle.randn([2, 3, 3])
    mask = paddle.full([3, 3], -1e4).triu(1)
    expected = np.tril(np.exp(x.numpy()))
    expected /= expected.sum(-1, keepdims=True)
    np.testing.assert_allclose(paddle.incubate.softmax_mask_fuse(x, mask), expected, 1e-5)
    np.testing.assert_allclose(paddle.incubate.softmax_mask_fuse_upper_triangle(x), expected, 1e-5)


def test_autocast_can_be_asked_about():
    x = paddle.ones([2, 2])
    with paddle.autocast("cpu", "bfloat16"):
        assert paddle.is_autocast_enabled() and paddle.get_autocast_dtype() == "bfloat16"
        assert (x @ x).dtype is paddle.bfloat16 and paddle.linalg.det(x @ x).dtype is paddle.float32
    assert not paddle.is_autocast_enabled()


def test_a_program_runs_the_same_with_paddles_hints():
    static = paddle.static
    with building() as graph:
        with static.name_scope("block"), static.device_guard("cpu"):
            y = graph.input([1.0, 2]) * 2
        strategy = static.BuildStrategy()
        strategy.enable_addto = True
        compiled = static.CompiledProgram(graph.main, strategy)
        assert isinstance(y, static.Variable)
        assert graph.executor.run(compiled, graph.feed, [y])[0].tolist() == [2, 4]
