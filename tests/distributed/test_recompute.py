"""The reference is the same code without `recompute`, bit for bit."""

import collections
import contextlib
import gc
import weakref

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, static
from oarlock.core.errors import OarlockWarning
from oarlock.core.torch_private import KernelInterceptor
from oarlock.distributed.fleet.recompute import recompute_sequential
from oarlock.distributed.fleet.utils import recompute
from oarlock.fusion import arena
from oarlock.ir.serial import from_json, to_json
from support.graphs import building
from support.memory import bytes_left_by

pytestmark = pytest.mark.filterwarnings("error::oarlock.core.errors.OarlockWarning")

Pair = collections.namedtuple("Pair", "first second")
PRECISIONS = {
    "float32": contextlib.nullcontext,
    "float16": lambda: paddle.amp.auto_cast(dtype="float16"),
    "bfloat16 with lists": lambda: paddle.amp.auto_cast(
        dtype="bfloat16", custom_white_list=["gelu"], custom_black_list=["elementwise_add"]
    ),
}


def plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


def leaf(*shape):
    x = paddle.randn(shape)
    x.stop_gradient = False
    return x


def bits(value):
    if isinstance(value, list | tuple):
        return [bits(each) for each in value]
    if isinstance(value, paddle.Tensor):
        return value.dtype, value.stop_gradient, value.is_selected_rows(), bits(value.numpy())
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def assert_same(scenario):
    """`scenario(call)` gives the same with either way to call, and draws as many numbers."""
    outcomes = []
    for call in (plainly, recompute):
        paddle.seed(1)
        outcomes.append(bits([scenario(call), torch.rand(3).numpy()]))
    assert outcomes[0] == outcomes[1]


class Block(nn.Layer):
    def __init__(self, width=16):
        super().__init__()
        self.norm, self.batch_norm = nn.LayerNorm(width), nn.BatchNorm1D(width, data_format="NLC")
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mix, self.dropout = nn.Linear(width, width), nn.Dropout(0.3)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        heads = self.mix(self.norm(x)).reshape([0, 0, 2, -1])
        x = x + F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).flatten(2)
        hidden = self.dropout(F.gelu(self.up(self.batch_norm(self.mix(x)))))
        return x + self.down(hidden)


# Eager


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_model_gets_the_same_bits_with_backward_outside_auto_cast(precision):
    def scenario(call):
        block, x = Block(), leaf(2, 6, 16)
        with PRECISIONS[precision]():
            y = call(block, call(block, x)) * x
        block.eval()
        y.sum().backward()
        grads = [each.grad for each in block.parameters()]
        return y, x.grad, grads, list(block.state_dict().values()), block.calls

    assert_same(scenario)


def test_master_gradients_are_summed_in_float32():
    def scenario(call):
        block = paddle.amp.decorate(Block(), level="O2", master_grad=True)
        with paddle.amp.auto_cast(level="O2"):
            call(block, call(block, leaf(2, 6, 16))).sum().backward()
        assert block.mix.weight.grad.dtype == paddle.float32 != block.mix.weight.dtype
        return [each.grad for each in block.parameters()]

    assert_same(scenario)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", ["plain", "fused", "convolution"])
def test_only_the_result_is_kept_and_backward_frees_the_rest(precision, kind):
    layer = {
        "plain": lambda: Block(32),
        "fused": lambda: paddle.incubate.nn.FusedTransformerEncoderLayer(32, 2, 128),
        "convolution": lambda: nn.Sequential(
            nn.Conv1D(64, 256, 3, padding=1), nn.ReLU(), nn.Conv1D(256, 64, 1)
        ),
    }[kind]()
    x = leaf(8, 64, 32)
    with PRECISIONS[precision]():
        _, plain = bytes_left_by(lambda: layer(x))
        y, kept = bytes_left_by(lambda: recompute(layer, x))
    result, generator_states = y.size * y.element_size(), 4 * 5056
    assert kept <= result + generator_states + 1024 and kept < plain / 4
    y.sum().backward(retain_graph=True)
    assert bytes_left_by(lambda: y.sum().backward(retain_graph=True))[1] <= 0


def test_backward_lets_go_of_the_inputs_without_the_collector():
    gc.disable()
    try:
        x = leaf(2, 6, 16) * 2
        memory = weakref.ref(x._data.untyped_storage())
        with paddle.amp.auto_cast():
            loss = recompute(Block(), x).sum()
        del x
        assert memory() is not None
        loss.backward()
        assert memory() is None
    finally:
        gc.enable()


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensor()[0] ** 2 * grad


def writes_an_input(x, w):
    x.add_(w.sin())
    return (x * w).tanh()


def writes_through_views(x, w):
    h = x * w
    h[1].scale_(3.0)
    h.T[0] = w[2].exp()
    return h.sin()


def overwrites_an_input(x, w):
    before = (x + 1).sin()
    x.set_value(paddle.rand([4, 4]))
    return before * (x + w).cos()


def cuts_and_resumes(x, w):
    with paddle.no_grad():
        scale = (x * w).abs().max()
    return ((x * w).detach().sin() * w / scale).exp()


def writes_its_result_later(x, w):
    h = x @ w
    return h.add_(paddle.randn([4, 4])).sin()


# Each takes two [4, 4] tensors, and can also be recorded.
FUNCTIONS = [
    writes_an_input,
    writes_through_views,
    overwrites_an_input,
    cuts_and_resumes,
    writes_its_result_later,
    lambda x, w: x,
    lambda x, w: x.add_(w).T[1:],
    lambda x, w: (x * w).sin()[::2].T,
    lambda x, w: x.sin() * (x * w).detach().view("int32").astype("float32").sin(),
    lambda x, w: recompute(lambda h: F.dropout(h @ w).tanh(), F.dropout(x)) * x,
    lambda x, w: paddle.bmm((x @ x)[None], w[None])[0].sin(),
    lambda x, w: x.sin() * paddle.topk(w * x, 4)[1].astype("float32"),
    lambda x, w: [(w * 2).sin(), (x * 2).sin() * w.detach()][1],
]


def hooks_an_intermediate(x, w):
    h = (x * w).sin()
    h.register_hook(lambda grad: grad.clip(-0.1, 0.1))
    return h.exp()


def uses_a_py_layer(x, w):
    h = (x * w).sin()
    return (Cube.apply(h) * h).tanh()


def writes_behind_the_log(x, w):
    h = x + w
    h._data.detach().mul_(2)
    return (h + 1).sin()


EAGER_FUNCTIONS = [
    hooks_an_intermediate,
    uses_a_py_layer,
    writes_behind_the_log,
]


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("function", FUNCTIONS + EAGER_FUNCTIONS)
def test_writes_aliases_and_hooks_act_as_in_a_plain_call(function, precision):
    def scenario(call):
        source, w = leaf(4, 4), leaf(4, 4)
        x = source * 2
        with PRECISIONS[precision]():
            y = call(function, x, w=w)
        loss = (y * y).sum() + x.sin().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return y, x, y is x, source.grad, w.grad

    assert_same(scenario)


def test_inputs_that_alias_each_other_see_a_write():
    def function(whole, row):
        whole.scale_(2.0)
        return (row + 1).sin()

    def scenario(call):
        source = leaf(3, 4)
        x = source + 1
        call(function, x, x[1]).sum().backward()
        return x, source.grad

    assert_same(scenario)


def test_tensors_that_leave_by_any_way_have_gradients():
    def scenario(call):
        x, aside = leaf(5), []

        def function():
            aside.append(x.sin().exp())
            aside[0].retain_grads()
            return {"pair": Pair(aside[0].cos(), x.argmax()), "label": "text"}

        result = call(function)
        (result["pair"].first * aside[0]).sum().backward()
        return result["pair"], result["label"], x.grad, aside[0].grad

    assert_same(scenario)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_gradient_can_be_differentiated(precision):
    def scenario(call):
        x, layer = leaf(3, 4), nn.Linear(4, 4)
        with PRECISIONS[precision]():
            y = call(lambda x: layer(F.dropout(layer(x).tanh())).sin(), x)
        (slope,) = paddle.grad(y.sum(), x, create_graph=True)
        assert layer.weight.grad is None
        (slope * slope).sum().backward()
        return slope.numpy(), x.grad.numpy(), layer.weight.grad.numpy()

    paddle.seed(1)
    expected = scenario(plainly)
    paddle.seed(1)
    found = scenario(recompute)
    np.testing.assert_array_equal(found[0], expected[0])
    tolerance = 0 if precision == "float32" else 5e-3
    for ours, theirs in zip(found[1:], expected[1:], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max(), rtol=0)


def test_the_function_can_take_a_gradient_itself():
    def slope(x, w):
        return paddle.grad((x @ w).tanh().sum(), x, create_graph=True)[0].sin()

    def scenario(call):
        x, w = leaf(4, 4), leaf(4, 4)
        call(slope, x, w).sum().backward()
        return x.grad, w.grad

    assert_same(scenario)


def test_a_sparse_gradient_stays_sparse():
    def scenario(call):
        table = nn.Embedding(20, 4, sparse=True, max_norm=0.5)
        call(lambda ids: table(ids).sin(), paddle.to_tensor([3, 7, 3])).sum().backward()
        assert table.weight.grad.is_selected_rows()
        return table.weight, table.weight.grad

    assert_same(scenario)


def test_under_no_grad_it_is_a_plain_call():
    with paddle.no_grad():
        assert recompute(paddle.sin, leaf(2)).stop_gradient


@pytest.mark.parametrize("changed", [0, 1, 2])
def test_an_input_that_changed_before_backward_is_an_error(changed):
    x, layer = paddle.randn([2, 4]), nn.Linear(4, 4)
    y = recompute(lambda: layer(x).sin())
    tensor = [x, layer.weight, layer.bias][changed]
    tensor.set_value(paddle.ones_like(tensor))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_input_changed_behind_the_log_keeps_the_activations_and_warns():
    x, offset = leaf(3), paddle.ones([3])

    def function():
        y = (x + offset).sin()
        offset._data.zero_()
        return y

    with pytest.warns(OarlockWarning, match="saves no memory"):
        y = recompute(function)
    y.sum().backward()
    assert bits(x.grad) == bits((x.detach() + 1).cos())


def test_an_error_leaves_eager_mode_as_it_was():
    with pytest.raises(ValueError, match="matmul"):
        recompute(paddle.matmul, leaf(2, 3), leaf(2, 3))
    with pytest.raises(TypeError, match="a layer or a function, got int"):
        recompute(3)
    assert paddle.core.dispatch.active_mode() is paddle.core.mode.EAGER


def test_it_takes_paddles_keywords(same_as_paddle):
    def run(paddle):
        grads = []
        for options in (
            {"preserve_rng_state": False},
            {"offload_indices": [0]},
            {"use_reentrant": False, "factor": 3.0},
        ):
            x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
            y = paddle.distributed.fleet.utils.recompute(
                lambda x, factor=2.0: (x * factor).sin(), x, **options
            )
            y.sum().backward()
            grads.append([y.numpy(), x.grad.numpy()])
        return grads

    same_as_paddle(run)


def test_a_sequence_is_recomputed_in_segments():
    def scenario(call):
        model, x = nn.Sequential(*(Block() for _ in range(5))), leaf(2, 6, 16)
        y, kept[call] = bytes_left_by(
            lambda: model(x) if call is plainly else recompute_sequential({"segments": 5}, model, x)
        )
        y.sum().backward()
        return y, x.grad, [each.grad for each in model.parameters()]

    kept = {}
    assert_same(scenario)
    assert kept[recompute] < 0.6 * kept[plainly]
    with pytest.raises(ValueError, match="1 functions into 2"):
        recompute_sequential({"segments": 2}, [paddle.sin], leaf(2))


# Recorded


def recorded(call, build, runs=1):
    """The fetches that `build(graph, call)` returns, from each run."""
    with building() as graph:
        fetches = build(graph, call)
        paddle.seed(1)
        graph.start()
        return [graph.run(*fetches) for _ in range(runs)]


def assert_same_recorded(build, runs=1, tolerance=1e-5):
    """A region is differentiated as eager code is, which rounds unlike a graph's own rules."""
    for ours, theirs in zip(*(recorded(c, build, runs) for c in (recompute, plainly)), strict=True):
        for found, expected in zip(ours, theirs, strict=True):
            assert found.dtype == expected.dtype
            atol = tolerance * max(np.abs(expected).max(), 1)
            np.testing.assert_allclose(found, expected, atol=atol, rtol=0)


def data(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_recorded_region_writes_and_aliases_as_a_plain_call(function):
    def build(graph, call):
        source, w = (graph.input(each, stop_gradient=False) for each in data(2, 4, 4))
        x = source * 2
        y = call(function, x, w=w)
        y[0] = y[1] * 3
        grads = static.gradients([(y * y).sum() + x.sin().sum()], [source, w])
        return [y, x, *(paddle.zeros([]) if each is None else each for each in grads)]

    assert_same_recorded(build)


def test_an_input_of_an_unused_result_gets_no_gradient(graph):
    x, w = (graph.input([1.0], stop_gradient=False) for _ in range(2))
    used, _ = recompute(lambda a, b: (a * 2, b * 3), x, w)
    x_grad, w_grad = static.gradients(used, [x, w])
    assert graph.lists(x_grad) == [[2]] and w_grad is None


def test_recorded_results_keep_their_nest_and_share_memory():
    def build(graph, call):
        def function(x):
            h = x.sin()
            return {"pair": Pair(h, h[0]), "again": [h], "count": 2}

        result = call(function, graph.input(data(3, 2), shape=[-1, 2]))
        assert result["count"] == 2 and result["again"][0] is result["pair"].first
        result["pair"].second.add_(paddle.ones([2]))
        return result["pair"]

    assert_same_recorded(build)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_recorded_model_has_the_bits_of_the_eager_one(precision):
    def build(graph, call):
        block, x = Block(), graph.input(data(2, 6, 16), stop_gradient=False)
        with PRECISIONS[precision]():
            y = call(block, call(block, x))
        trained = [each for each in block.parameters() if each.trainable]
        grads = static.gradients([y.sum()], [x, *trained])
        assert block.calls == 2
        return [y, block.batch_norm._mean, *grads]

    (found,) = recorded(recompute, build)
    paddle.seed(1)
    block, x = Block(), paddle.to_tensor(data(2, 6, 16), stop_gradient=False)
    with PRECISIONS[precision]():
        y = block(block(x))
    y.sum().backward()
    grads = [x.grad, *(each.grad for each in block.parameters() if each.trainable)]
    assert bits(found) == bits([each.numpy() for each in (y, block.batch_norm._mean, *grads)])


def test_a_recorded_model_trains_as_without_it():
    def build(graph, call):
        block, table = Block(), nn.Embedding(9, 16, sparse=True)
        ids = graph.input(np.array([[1, 2, 3], [3, 4, 1]]), shape=[-1, 3])
        loss = (call(lambda: block(table(ids))) @ table.weight.T).square().mean()
        paddle.optimizer.Momentum(0.05).minimize(loss)
        return [loss, block.batch_norm._variance, table.weight]

    assert_same_recorded(build, runs=3, tolerance=1e-4)


def test_a_recorded_sparse_gradient_stays_sparse():
    def build(graph, call):
        table, ids = nn.Embedding(9, 4, sparse=True), graph.input(np.array([1, 2, 1]))
        loss = call(lambda: table(ids + paddle.to_tensor(1)).scale_(2.0).sin()).sum()
        _, [(_, grad)] = paddle.optimizer.Adam(0.1, lazy_mode=True).minimize(loss)
        assert grad.is_selected_rows()
        return [loss, table.weight]

    assert_same_recorded(build, runs=2)


def test_what_a_recorded_region_cannot_hold_is_refused(graph):
    table, x = nn.Embedding(9, 4, sparse=True), graph.input(data(2, 2), stop_gradient=False)
    with pytest.raises(NotImplementedError, match="look it up outside"):
        recompute(lambda: table(paddle.randint(9, shape=[2])))
    y = x.cumprod(0)
    with pytest.raises(NotImplementedError, match="an op outside it"):
        recompute(lambda: paddle.grad(y, x))


def test_a_recorded_gradient_can_be_differentiated():
    def build(graph, call):
        x = graph.input(data(3, 3), stop_gradient=False)
        (slope,) = static.gradients([call(lambda: F.dropout(x @ x).sin() * x).sum()], [x])
        return [slope, *static.gradients([slope.square().sum()], [x])]

    assert_same_recorded(build)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_recorded_region_keeps_only_its_inputs(precision):
    def peak(call):
        with building() as graph:
            blocks, x = [Block(32) for _ in range(10)], graph.input(data(8, 64, 32))
            with PRECISIONS[precision]():
                for block in blocks:
                    x = call(block, x)
            grads = static.gradients([x.sum()], [blocks[0].mix.weight])
            arena.release()
            graph.start().run(*grads)
            with torch.profiler.profile(profile_memory=True) as recording:
                graph.run(*grads)
        events = sorted(recording.events(), key=lambda each: each.time_range.start)
        # PyTorch does not see the memory that fused regions work in.
        return np.cumsum([each.self_cpu_memory_usage for each in events]).max() + arena.kept_bytes()

    assert peak(recompute) < 0.5 * peak(plainly)


def test_a_recorded_region_survives_saving_and_cloning_for_test():
    def outcomes(call):
        with building() as graph:
            block, x = Block(), graph.input(data(2, 6, 16), stop_gradient=False)
            y = call(block, x)
            (grad,) = static.gradients([y.sum()], [x])
            y.name, grad.name = "y", "grad"
            programs = [graph.main, from_json(to_json(graph.main), "it"), graph.main.clone(True)]
            results = []
            for program in programs:
                paddle.seed(1)
                graph.start()
                results.append(graph.executor.run(program, graph.feed, ["y", "grad"]))
            assert bits(results[0]) == bits(results[1]) != bits(results[2])
            return results[2]

    np.testing.assert_allclose(outcomes(recompute), outcomes(plainly), atol=1e-5)


def test_a_recorded_region_must_return_what_is_used_after_it(graph):
    aside, x = [], graph.input([1.0])
    recompute(lambda: aside.append(x.sin()))
    with pytest.raises(ValueError, match="must return it"):
        aside[0] + 1


DRAWS = {
    "dropout": lambda x: F.dropout(x),
    "large dropout": lambda x: F.dropout(x.tile([512, 1]))[:8],
    "uniform": lambda x: paddle.rand([8, 8]),
    "normal": lambda x: paddle.randn([8, 8]),
    "integers": lambda x: paddle.randint(0, 9, [8, 8]),
    "permutation": lambda x: paddle.randperm(8),
    "bernoulli": lambda x: paddle.bernoulli(x / 2) + paddle.bernoulli(x, 0.5),
    "multinomial": lambda x: paddle.multinomial(x, 8),
    "poisson": lambda x: paddle.poisson(x),
    "binomial": lambda x: paddle.binomial(x * 9, x / 2),
    "gamma": lambda x: paddle.standard_gamma(x),
    "rrelu": lambda x: F.rrelu(-x),
    "gumbel": lambda x: F.gumbel_softmax(x),
    "classes": lambda x: F.class_center_sample(paddle.to_tensor([0]), 99, 8)[1],
    "sketch": lambda x: paddle.linalg.svd_lowrank(x.tril(), 1, 0)[0],
    "attention": lambda x: F.scaled_dot_product_attention(
        *[x.tril().reshape([1, 8, 1, 8])] * 3, dropout_p=0.5
    ).reshape([8, 8]),
}


class BusyNeighbour(KernelInterceptor):
    """Draws just before each random kernel, as a loader's thread may."""

    def __init__(self):
        super().__init__()
        self.numbers = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.draw()
        return func(*args, **(kwargs or {}))

    def draw(self):
        self.numbers.append(float(torch.rand((), dtype=torch.float64)))


@pytest.mark.parametrize("is_captured", [False, True], ids=["eager", "captured"])
@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_repeated_whatever_another_thread_draws(name, is_captured):
    def forward(weight):
        ones = paddle.ones([8, 8])
        return recompute(lambda w: w * DRAWS[name](ones).astype("float32"), weight)

    run = paddle.jit.to_static(forward, full_graph=True) if is_captured else forward
    weight = paddle.ones([8, 8])
    weight.stop_gradient = False
    run(weight)
    with BusyNeighbour() as neighbour:
        result = run(weight)
        result.sum().backward()
    assert neighbour.numbers
    for _ in range(8):
        neighbour.draw()
    assert weight.grad.tolist() == result.tolist()
    assert len(set(neighbour.numbers)) == len(neighbour.numbers)


@pytest.mark.parametrize("name", DRAWS)
def test_each_kind_of_draw_has_the_bits_of_a_plain_call(name):
    def scenario(call):
        x = paddle.ones([8, 8])
        x.stop_gradient = name in ("poisson", "sketch")
        result = call(lambda w: w * DRAWS[name](x).astype("float32"), weight := leaf(8, 8))
        result.sum().backward()
        return result, weight.grad, x.grad

    assert_same(scenario)
