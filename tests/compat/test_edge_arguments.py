"""Empty tensors, unusual dtypes and loose arguments that Paddle runs to a meaningful result."""

import io
import os

import numpy as np
import pytest

import oarlock as paddle
from oarlock.core.errors import OarlockWarning


def evaluated(paddle, source):
    """The last of the statements' values. `R` makes floats, `N` integers and `W` a weight."""
    random = np.random.RandomState(0)
    names = {"P": paddle, "nn": paddle.nn, "F": paddle.nn.functional, "T": paddle.to_tensor}
    names |= {
        "np": np,
        "R": lambda *shape: paddle.to_tensor(np.float32(random.uniform(0.1, 0.9, shape))),
        "N": lambda *shape: paddle.to_tensor(random.randint(0, 3, shape)),
        "W": lambda *shape: paddle.create_parameter(
            shape, "float32", default_initializer=paddle.nn.initializer.Constant(0.5)
        ),
    }
    *statements, last = source.split("; ")
    exec("\n".join(statements), names)
    return eval(last, names)


@pytest.mark.parametrize(
    "source",
    [
        # Nothing to compute on
        "[f(R(0, 3), R(0, 3)) for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.kl_div)]",
        "F.cross_entropy(R(0, 3), N(0))",
        "P.median(R(0)), P.median(R(0, 3), 0), P.median(R(0, 3), 1).shape, P.nanmedian(R(0, 3), 0)",
        "P.median(R(0, 3), 0, mode='min')",
        "F.pixel_shuffle(R(0, 4, 2, 2), 2).shape, F.pixel_unshuffle(R(0, 1, 4, 4), 2).shape",
        "P.fft.rfft(R(0)), P.fft.fft2(R(0, 2)).shape, P.fft.irfft2(R(0, 3)).shape",
        "F.instance_norm(R(0, 2, 3, 3)).shape, F.label_smooth(R(2, 0)).shape",
        # Other dtypes
        "P.gcd(T([4.0, -9.0]), T([6.0, 6.0])), P.lcm(T([4.0]), T([6.0]))",
        "x, y = T([1 + 1j, 1 + 2j, 2 + 0j]), T([1 + 2j] * 3); x < y, x <= y, x > y, x >= y",
        "P.remainder(T([1 + 2j, 5 - 3j, -4 + 1j]), T([2 + 1j, 1 + 1j, 3 - 2j]))",
        "F.log_sigmoid(T([1 + 1j, -9 + 1j])), P.nanmean(T([1 + 1j, np.nan, 2j]))",
        "P.isin(R(4) > 0.55, T([True])), F.l1_loss(T([3 + 4j]), T([0j]))",
        "F.square_error_cost(N(3), N(3)), F.l1_loss(N(3), N(3), 'sum')",
        "F.cross_entropy(R(2, 3), N(2).astype('float32'))",
        "F.interpolate((N(1, 1, 2, 2) * 100).astype('uint8'), [4, 4], mode='bilinear')",
        "x = W(2); x.data = N(2); x",
        "layer = nn.Linear(1, 1); layer.to(dtype='complex64'); str(layer.weight.dtype)",
        # Whole floats as counts
        "F.one_hot(N(2), 3.0), P.metric.accuracy(R(4, 3), N(4, 1), k=2.0), [*range(T(2.0))]",
        # Loose shapes and options
        "P.add_n([R(1), R()]), F.normalize(R(2, 2), out=R(3))",
        "R(7, 3).fill_diagonal_(1.0, 1, True), R(3, 3, 3).fill_diagonal_(1.0, -1)",
        "R(7, 3).fill_diagonal_(1.0, -1), R(2, 4).fill_diagonal_(1.0, 2)",
        "P.searchsorted(T([1.0, 2.0]), T([1.0]), right=True, side='left')",
        "F.cross_entropy(R(2, 3), N(2), label_smoothing=-0.1)",
        "F.gaussian_nll_loss(R(), R(), R(), reduction='none')",
        "x = W(3, 3); P.linalg.cond(x + P.eye(3) * R(3), 'fro').backward(); x.grad",
        "x = W(2); nn.utils.vector_to_parameters(R(3), [x]); x",
        "nn.BatchNorm(2, act='exp')(R(3, 2)), nn.Linear(2, 3, weight_attr=False).weight",
        "nn.Linear(1, 1, bias_attr=P.regularizer.L2Decay(0.1)).bias.regularizer._coeff",
        "x = W(2); P.grad((x * x).sum(), x, dump_backward_graph_path=None)",
        "names = P.utils.unique_name; a = names.switch(); b = names.generate('k'); "
        "names.switch(*a); b",
        # Training
        "x = W(2); o = P.optimizer.SGD(0.1, {x}); x.sum().backward(); o.step(); "
        "o.clear_gradients(); x, x.grad",
        "x = W(2); o = P.optimizer.Lamb(0.1, -0.5, parameters=[x]); "
        "(x * T([1.0, -2.0])).sum().backward(); o.step(); x",
        "x = W(2); o = P.optimizer.Adam(0.1, parameters=[x]); x.sum().backward(); o.step(); "
        "o.set_state_dict({**o.state_dict(), 'epoch': 3}); o.step(); x",
        "s = P.optimizer.lr.StepDecay(0.1, 2, last_epoch=-3); [(s(), s.step()) for _ in range(5)]",
        "s = P.optimizer.lr.ExponentialDecay(0.1, 0.5); s.step(-1); s()",
        "s = P.io.DistributedBatchSampler(range(4), 2, 1, 0); s.set_epoch(-1.5); [*s]",
        "P.amp.GradScaler(False, 0.0, 1.0, 1.0).scale([R(1)]), P.amp.decorate([], level='O1')",
    ],
)
def test_the_result_is_paddles(same_as_paddle, source):
    same_as_paddle(evaluated, source, rtol=1e-4)


@pytest.mark.parametrize(
    "source",
    [
        "R(3).scale_(2.0, act='tanh')",
        "F.instance_norm(R(2, 2, 3), R(2), R(2), use_input_stats=False)",
        "F.dropout(R(3, 3), 0.0, True)",
        "x = W(2); o = P.optimizer.SGD(0.1, [x, x * 2]); x.sum().backward(); o.step(); x",
        "P.jit.to_static(nn.Tanh(), [P.static.InputSpec([2], 'int64')])(R(3))",
        "x = W(2); o = P.optimizer.LBFGS(0.1, 2, parameters=[x], weight_decay=0.5, "
        "grad_clip=nn.ClipGradByValue(0.01)); "
        "f = lambda: (o.clear_grad(), (y := (x**4).sum()), y.backward())[1]; o.step(f); x",
    ],
)
def test_a_likely_mistake_gives_paddles_result_and_warns(same_as_paddle, source):
    with pytest.warns(OarlockWarning):
        same_as_paddle(evaluated, source, rtol=1e-4)


def test_the_divisor_of_a_fraction_is_nan():
    assert paddle.gcd(paddle.to_tensor([2.5]), paddle.to_tensor([5.0])).isnan()


@pytest.mark.parametrize("side", [1, -1])
def test_a_truncated_normal_far_in_a_tail(side):
    a, b = sorted([side * 40.0, side * 50.0])
    values = paddle.zeros([20_000], "float64")
    paddle.nn.initializer.TruncatedNormal(0.0, 1.0, a, b)(values)
    # The mean of a normal tail beyond z is z + 1 / z, to within 2 / z ** 3.
    assert float(values.mean()) == pytest.approx(side * 40.025, abs=1e-3)


def test_reversed_bounds_and_spreads():
    values = paddle.uniform([10_000], min=1.0, max=-3.0)
    assert (float(values.min()), float(values.max())) == pytest.approx((-3, 1), abs=0.01)
    assert float(paddle.normal(0.0, -2.0, [10_000]).std()) == pytest.approx(2, abs=0.1)
    waves = paddle.tensor.gaussian([10_000], std=2.0, seed=1, dtype="complex64")
    assert float(waves.abs().square().mean()) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("equation", ["ij,ij->", "ij,ij->i", "ij,kj->"])
def test_an_einsum_in_float16_may_pass_its_range_on_the_way(equation):
    x = paddle.to_tensor([[300.0, 300.0, 1.0]], "float16")
    y = paddle.to_tensor([[300.0, -300.0, 2.0]], "float16")
    assert paddle.einsum(equation, x, y).item() == 2


def test_loose_arguments_in_a_static_graph(same_as_paddle):
    def run(paddle):
        static = paddle.static
        paddle.enable_static()
        try:
            with static.program_guard(static.Program(), static.Program()):
                ids, count = static.data("ids", [2], "int64"), static.data("count", [1], "int64")
                out = paddle.zeros([3])
                paddle.assign(ids.astype("float32"), out)
                hot = [paddle.nn.functional.one_hot(ids, each) for each in (count, -1)]
                held = paddle.base.core.DenseTensor()
                held.set(np.array([0, 2]), paddle.CPUPlace())
                feed = {"ids": held, "count": np.array([4])}
                return static.Executor().run(feed=feed, fetch_list=[out, *hot], use_prune=True)
        finally:
            paddle.disable_static()

    same_as_paddle(run)


def test_the_binary_format_goes_both_ways(real_paddle, tmp_path):
    def exchange(paddle, ours, theirs):
        found = np.array(paddle.load(ours))
        paddle.save(paddle.to_tensor(found + 1), theirs, use_binary_format=True)
        return found

    x, paths = paddle.rand([2, 3]), [str(tmp_path / each) for each in ("ours", "theirs")]
    paddle.save(x, paths[0], use_binary_format=True)
    np.testing.assert_array_equal(real_paddle(exchange, *paths), x.numpy())
    np.testing.assert_array_equal(paddle.load(paths[1], return_numpy=True), x.numpy() + 1)
    paddle.save(x.get_tensor(), buffer := io.BytesIO(), use_binary_format=True)
    assert paddle.load(io.BytesIO(buffer.getvalue())).equal_all(x)
    with pytest.raises(ValueError, match="cut short"):
        paddle.load(io.BytesIO(buffer.getvalue()[:-1]))


def test_separate_parameters_go_both_ways(real_paddle, tmp_path):
    def exchange(paddle, ours, theirs, x):
        layer = paddle.nn.Linear(2, 3)
        spec = [paddle.static.InputSpec([1, 2])]
        paddle.jit.save(layer, theirs + "/model", spec, separate_parameters=True)
        predictor = paddle.inference.create_predictor(paddle.inference.Config(ours))
        return predictor.run([paddle.to_tensor(x)])[0], layer(paddle.to_tensor(x))

    layer, x = paddle.nn.Linear(2, 3), paddle.rand([1, 2])
    ours, theirs = (str(tmp_path / each) for each in ("ours", "theirs"))
    paddle.jit.save(layer, ours + "/model", [x], separate_parameters=True)
    assert sorted(os.listdir(ours)) == ["__model__.json", "linear_0.b_0", "linear_0.w_0"]
    from_ours, from_theirs = real_paddle(exchange, ours, theirs, x.numpy())
    np.testing.assert_allclose(from_ours, layer(x).numpy(), atol=1e-6)
    predictor = paddle.inference.create_predictor(paddle.inference.Config(theirs))
    np.testing.assert_allclose(predictor.run([x])[0].numpy(), from_theirs, atol=1e-6)
    assert paddle.jit.load(ours + "/__model__")(x).allclose(layer(x))
    os.remove(ours + "/linear_0.b_0")
    with pytest.raises(ValueError, match=r"linear_0\.b_0"):
        paddle.jit.load(ours + "/__model__")


@pytest.mark.parametrize(
    "source",
    [
        "x = P.Tensor(np.ones(2, 'f'), P.CPUPlace(), True, False, 'a', False); "
        "x, x.name, x.persistable, x.stop_gradient",
        "x = P.Tensor(value=np.ones(2), name='a', stop_gradient=False); x.name, x.stop_gradient",
        "P.Tensor(R(2), P.CPUPlace(), 'b').name",
        "kinds = P.base.core.VarDesc.VarType; "
        "x = P.Tensor(kinds.FP64, [2, 3], 'a', kinds.DENSE_TENSOR, True); "
        "x.shape, x.name, x.persistable, str(x.dtype)",
        "x = P.base.framework.EagerParamBase([2], 'float64', name='a'); "
        "x.shape, x.name, str(x.dtype), x.trainable",
        "[int(getattr(P, each)) for each in 'bool uint8 int8 int16 int32 int64 float16 bfloat16 "
        "float32 float64 complex64 complex128'.split()]",
        "x, seen = W(2), []; x._register_backward_hook(lambda: seen.append(x.grad.numpy())); "
        "(x * 2 + x).sum().backward(); x._apply_backward_hook(); seen",
        "x = W(2); i = x._register_grad_hook(lambda g: g * 2); x.sum().backward(); "
        "removed = x._remove_grad_hook(i); x.sum().backward(); "
        "removed, x._remove_grad_hook(i), x.grad_",
        "x, y = W(2), W(2); x._set_grad_ivar(R(2)); y._copy_gradient_from(R(2)); x.grad, y.grad",
        "x = R(2); x._bump_inplace_version(); x.inplace_version, x._local_shape, x.num_shard",
        "x, y = R(4), R(4); x._unsafe_share_buffer_to(y); x.zero_(); y",
        "x, y, z = R(4), R(2), R(2); y.reconstruct_from_(x, False); z._inplace_assign(x); y, z",
        "x = R(6); held = x.get_tensor(); held._set_dims([2, 2]); "
        "x, held._get_dims(), held._numel(), held._is_initialized()",
        "R(2, 2)._getitem_from_offset(1), R(2, 2)._getitem_from_offset(1, 0)",
        "place = P.base.core.Place(); place.set_place(P.CPUPlace()); "
        "R(1).place._equals(place), place.is_xpu_pinned_place()",
    ],
)
def test_methods_that_paddle_has_in_cpp(same_as_paddle, source):
    same_as_paddle(evaluated, source)
