from math import inf

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from benchmarks import paddle_api, workloads
from oarlock import nn, static
from oarlock.amp import GradScaler, auto_cast, decorate
from oarlock.core.errors import OarlockWarning
from oarlock.nn.initializer import Constant
from oarlock.optimizer import SGD, Adam, AdamW, Momentum
from oarlock.static.amp.decorator import OptimizerWithMixedPrecision
from support.graphs import building
from support.real_paddle import plain


@pytest.mark.parametrize("master_grad, casts", [(True, 3), (False, 1)])
def test_linear_at_o2_without_a_scaler(graph, rng, master_grad, casts):
    x, model = graph.input(rng.random([3, 4], "float32")), nn.Linear(4, 5)
    optimizer = Adam(0.01, parameters=model.parameters())
    model, optimizer = decorate(model, optimizer, "O2", master_weight=True, master_grad=master_grad)
    with auto_cast(level="O2", dtype="float16", use_promote=True):
        loss = paddle.mean(model(x))
    optimizer.minimize(loss)
    assert isinstance(optimizer, OptimizerWithMixedPrecision)
    assert graph.op_names().count("pd_op.cast") == casts
    graph.start()
    losses = [graph.run(loss)[0] for _ in range(4)]
    assert losses[0].dtype == np.float16 and (np.diff(losses) < 0).all()


def one_weight(graph, value=0.0, kind=SGD, rate=1.0):
    """A float16 weight, its optimizer, and a loss whose gradient is the feed `g`."""
    layer = nn.Linear(1, 1, Constant(value), False)
    _, optimizer = decorate(layer, kind(rate, parameters=layer.parameters()), "O2")
    return layer.weight, optimizer, (layer.weight.astype("float32") * static.data("g", [])).sum()


@pytest.mark.parametrize("scales_first", [True, False])
@pytest.mark.parametrize("kind", [Momentum, Adam])
def test_the_graph_checks_skips_and_follows_paddles_trace(graph, kind, scales_first):
    weight, optimizer, loss = one_weight(graph, kind=kind)
    scaler = GradScaler(init_loss_scaling=8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
    scaler.minimize(optimizer, scaler.scale(loss) if scales_first else loss)
    graph.start()
    trace, before = [], 0
    for gradient in (1, 1, inf, 1, np.nan, inf, 1):
        after = graph.run(weight, g=gradient)[0].item()
        assert scaler.last_step_skipped == (gradient != 1) == (after == before)
        trace.append(scaler.state_dict()["scale"].item())
        before = after
    assert trace == [8, 16, 16, 16, 16, 8, 8] and "pd_op.update_loss_scaling_" in graph.op_names()
    assert before == pytest.approx(-4 if kind is Adam else -(1 + 1.9 + 2.71 + 3.439), 1e-3)


def test_masters_start_unrounded_and_keep_a_tiny_gradient(graph):
    weight, optimizer, loss = one_weight(graph, 1.0001, rate=1e4)
    GradScaler(use_dynamic_loss_scaling=False).minimize(optimizer, loss)
    graph.start().run(g=1e-8)
    master = optimizer.state_dict()["master_weights"][weight.name]
    assert float(master) == pytest.approx(1.0, abs=2e-7)
    weight.set_value([[7.0]])
    assert graph.lists(weight, master, g=0) == [[[7]], [[7]]]


def test_a_loaded_scale_takes_effect_and_endless_overflow_warns_once(graph):
    _, optimizer, loss = one_weight(graph)
    scaler = GradScaler()
    scaler.minimize(optimizer, loss)
    graph.start()
    scaler.load_state_dict(GradScaler(init_loss_scaling=2).state_dict())
    with pytest.warns(OarlockWarning, match=r"linear_0\.w_0\. Loss scaling cannot help") as caught:
        for _ in range(8):
            graph.run(g=inf)
    assert len(caught) == 1 and scaler.state_dict()["scale"] == 1


MODELS = {
    "gpt": lambda: paddle_api.gpt(paddle, workloads.GptSize(2, 32, 2, 512, 16)),
    "resnet": lambda: paddle_api.resnet(paddle, (4, 8, 8)),
}


@pytest.mark.parametrize(
    "level, dtype",
    [
        ("O0", "float16"),
        ("O1", "float16"),
        ("O2", "float16"),
        ("O1", "bfloat16"),
        ("O2", "bfloat16"),
    ],
)
@pytest.mark.parametrize("name", MODELS)
def test_twenty_steps_follow_the_eager_curve_through_an_overflow(name, level, dtype, rng):
    if name == "gpt":
        x, y = rng.integers(512, size=[2, 8, 16])
    else:
        x, y = rng.standard_normal([8, 3, 8, 8], "float32"), rng.integers(10, size=8)
    feeds = [{"x": x, "y": y, "boost": np.float32(1e38 if step == 7 else 1)} for step in range(20)]
    weights = plain(MODELS[name]().state_dict())

    def build():
        model = MODELS[name]()
        model.set_state_dict(weights)
        optimizer = AdamW(
            3e-3, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
        )
        if level != "O0":
            model, optimizer = decorate(model, optimizer, level, dtype)

        def loss(x, y, boost):
            with auto_cast(level=level, dtype=dtype):
                plain_loss = F.cross_entropy(model(x), y)
            return plain_loss, scaler.scale(plain_loss.astype("float32") * boost)

        scaler = GradScaler(init_loss_scaling=1024)
        return optimizer, scaler, loss

    optimizer, scaler, compute = build()
    expected = []
    for feed in feeds:
        loss, scaled = compute(*map(paddle.to_tensor, feed.values()))
        scaled.backward()
        scaler.minimize(optimizer, scaled)
        optimizer.clear_grad()
        expected.append((float(loss), scaler.last_step_skipped))

    with building() as graph:
        optimizer, scaler, compute = build()
        values = [
            static.data(k, [-1, *v.shape[1:]] if v.ndim else [], v.dtype)
            for k, v in feeds[0].items()
        ]
        recorded, scaled = compute(*values)
        scaler.minimize(optimizer, scaled)
        assert recorded.dtype == loss.dtype
        recorded = recorded.astype("float32")
        graph.start()
        ours = [(graph.run(recorded, **feed)[0].item(), scaler.last_step_skipped) for feed in feeds]
    assert [step for step, (_, skipped) in enumerate(ours) if skipped] == [7]
    assert expected[-1][0] < 0.9 * expected[0][0]
    np.testing.assert_allclose(
        ours, expected, rtol=1e-5 if level == "O0" else 2e-3 if dtype == "float16" else 1.6e-2
    )


class TestStaticDecorate:
    def network(self, graph):
        paddle.seed(0)
        layers = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 3)
        hidden = layers[1](layers[0](graph.input(np.float32(np.eye(4)), "x", [-1, 4])))
        with static.amp.fp16_guard():
            logits = layers[2](hidden).reshape([-1, 3])
        logits = static.nn.cond(logits.sum() < 1e3, lambda: logits @ paddle.eye(3), lambda: logits)
        return layers, F.cross_entropy(logits, graph.input([0, 1, 2, 0], dtype="int64"))

    def dtypes(self, graph, op_name):
        ops = graph.main.global_block().walk()
        return [str(op.result(0).dtype)[7:] for op in ops if op.name() == f"pd_op.{op_name}"]

    @pytest.mark.parametrize(
        "options, linears, weights",
        [
            ({}, ["float16"] * 2, ["float32"] * 3),
            (
                {"level": "O2", "dtype": "bfloat16"},
                ["bfloat16"] * 2,
                ["bfloat16", "float32", "bfloat16"],
            ),
            ({"use_pure_fp16": True}, ["float32", "float16"], ["float32", "float32", "float16"]),
            ({"level": "O2", "amp_lists": ["matmul_v2"]}, ["float32"] * 2, ["float32"] * 3),
            ({"level": "O0"}, ["float32"] * 2, ["float32"] * 3),
        ],
    )
    def test_it_casts_a_recorded_program_which_then_trains_as_in_float32(
        self, options, linears, weights
    ):
        def losses(wrap):
            with building() as graph:
                layers, loss = self.network(graph)
                test, optimizer = graph.main.clone(for_test=True), wrap(Momentum(0.05))
                optimizer.minimize(loss)
                wide = loss.astype("float32")
                graph.start()
                curve = [graph.run(wide)[0] for _ in range(10)]
                curve += graph.executor.run(test, graph.feed, [loss])
                return (
                    curve,
                    self.dtypes(graph, "linear"),
                    [str(e.weight.dtype)[7:] for e in layers],
                )

        if "amp_lists" in options:
            options = options | {
                "amp_lists": static.amp.AutoMixedPrecisionLists(None, options["amp_lists"])
            }
        curve, *found = losses(
            lambda each: static.amp.decorate(each, init_loss_scaling=128, **options)
        )
        assert found == [linears, weights]
        np.testing.assert_allclose(curve, losses(lambda each: each)[0], atol=0.03)

    def test_amp_init_takes_float32_weights_and_casts_the_test_program(self, graph):
        layer = nn.Linear(1, 1, bias_attr=False)
        out = layer(graph.input([[1.0]]))
        test = graph.main.clone(for_test=True)
        optimizer = static.amp.decorate(SGD(0.0), level="O2", init_loss_scaling=4)
        optimizer.minimize(out.sum())
        graph.start()
        static.global_scope().var(layer.weight.name).get_tensor().set(np.float32([[1.0001]]))
        with pytest.raises(ValueError, match="in the scope has dtype float32"):
            graph.run()
        optimizer.amp_init(paddle.CPUPlace(), test_program=test, use_fp16_test=True)
        master = optimizer.state_dict()["master_weights"][layer.weight.name]
        fetched = graph.run(master, optimizer.get_loss_scaling(), optimizer.get_scaled_loss())
        assert [each.item() for each in fetched] == [np.float32(1.0001), 4, 4]
        assert graph.executor.run(test, graph.feed, [out])[0].dtype == np.float16

    def test_writes_in_place_still_reach_their_tensors(self, graph):
        hidden = nn.Linear(2, 2, Constant(1.0))(graph.input([[1.0, 1.0]]))
        row = hidden[0]
        hidden.scale_(2.0)
        row[:1].add_(paddle.ones([1]))
        static.amp.decorate(SGD(0.0), init_loss_scaling=2.0).minimize(hidden.sum())
        assert graph.start().lists(hidden, row) == [[[5, 4]], [5, 4]]

    def test_a_black_variable_name_keeps_its_op_in_float32(self, graph):
        _, loss = self.network(graph)
        lists = static.amp.CustomOpLists(custom_black_varnames=["x"])
        static.amp.decorate(SGD(), lists).minimize(loss)
        assert self.dtypes(graph, "linear") == ["float32", "float16"]


def test_a_scaler_does_not_bypass_an_optimizers_own_apply_gradients(graph):
    class Halving(SGD):
        def apply_gradients(self, params_grads):
            return super().apply_gradients([(each, grad / 2) for each, grad in params_grads])

    weight, optimizer, loss = one_weight(graph, kind=Halving)
    recorded = graph.op_names()
    with pytest.raises(NotImplementedError, match="bypass Halving's own apply_gradients"):
        GradScaler().minimize(optimizer, loss)
    with pytest.raises(NotImplementedError, match="bypass Halving's own apply_gradients"):
        static.amp.decorate(Halving(1.0))
    assert graph.op_names() == recorded
    optimizer.minimize(loss)
    graph.start()
    assert graph.run(weight, g=1)[0].item() == -0.5


def test_names_that_are_taken_off_the_op_lists(graph):
    lists = static.amp.AutoMixedPrecisionLists(custom_white_list=["tanh"])
    lists.white_list -= {"tanh", "conv2d"}
    hidden = paddle.tanh(static.data("x", [1, 2]))
    with pytest.warns(OarlockWarning, match=r"taking \['conv2d'\] off a default list"):
        optimizer = static.amp.decorate(SGD(0.1), lists)
    optimizer.minimize(nn.Linear(2, 2)(hidden).mean())
    assert hidden.dtype == paddle.float32


@pytest.mark.parametrize(
    "minimize",
    [
        lambda optimizer, loss: GradScaler().minimize(optimizer, loss),
        lambda optimizer, loss: static.amp.decorate(optimizer).minimize(loss),
    ],
)
def test_passing_over_an_optimizers_own_minimize_warns(graph, minimize):
    class Halving(SGD):
        def minimize(self, loss):
            return super().minimize(loss / 2)

    loss = nn.Linear(2, 1)(static.data("x", [1, 2])).mean()
    with pytest.warns(OarlockWarning, match="Halving's own minimize is not called"):
        minimize(Halving(0.1), loss)
