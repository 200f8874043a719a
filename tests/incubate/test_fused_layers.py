"""The fused layers as a user meets them: names, randomness, precision, graphs and refusals."""

import numpy as np
import pytest
import torch

import oarlock as paddle
from benchmarks import fused_layer
from oarlock import static
from oarlock.incubate import nn as fused
from oarlock.incubate.nn import functional as F
from oarlock.kernels import host
from support.fusing import fused_outcome, outcome
from support.graphs import building
from support.memory import bytes_left_by


def test_signatures_are_paddles(same_as_paddle):
    def signatures(paddle, layers, functions):
        import inspect

        nn = paddle.incubate.nn
        calls = [getattr(getattr(nn, name), m) for name in layers for m in ("__init__", "forward")]
        calls += [getattr(nn.functional, name) for name in functions]
        return [
            [f"{p.name}={p.default}" for p in inspect.signature(each).parameters.values()]
            for each in calls
        ]

    same_as_paddle(signatures, [each for each in fused.__all__ if each != "functional"], F.__all__)


def test_parameters_are_paddles(same_as_paddle):
    def parameters(paddle):
        nn = paddle.incubate.nn
        three, four, five = (
            paddle.ParamAttr(initializer=paddle.nn.initializer.Constant(n)) for n in (3.0, 4.0, 5.0)
        )
        with paddle.utils.unique_name.guard():
            drawn = [
                nn.FusedMultiHeadAttention(64, 2, normalize_before=True, transpose_qkv_wb=True),
                nn.FusedTransformerEncoderLayer(64, 2, 96, bias_attr=False),
                nn.FusedLinear(64, 96, transpose_weight=True),
            ]
            set_by_attrs = [
                nn.FusedTransformerEncoderLayer(
                    8, 2, 16, normalize_before=before, weight_attr=three, bias_attr=[four, five]
                )
                for before in (False, True)
            ] + [nn.FusedBiasDropoutResidualLayerNorm(8, weight_attr=three, bias_attr=four)]
        return [
            {key: [p.name, list(p.shape), float(p.max())] for key, p in each.state_dict().items()}
            for each in drawn + set_by_attrs
        ]

    same_as_paddle(parameters, rtol=0.02)


@pytest.mark.skipif("avx512f" not in host.features(), reason="Paddle's kernels need AVX-512")
def test_the_norms_give_paddles_results(same_as_paddle, rng):
    def norms(paddle, arrays):
        F = paddle.incubate.nn.functional
        x, residual, scale, shift, bias = map(paddle.to_tensor, arrays)
        return [
            *F.fused_layer_norm(x, scale, shift, 0.1, 2.0, 2, bias, residual),
            F.fused_layer_norm(x, None, shift, 0.1, begin_norm_axis=2)[0],
            F.fused_layer_norm(x, None, None, 0.1, 2.0, 2, bias, residual)[0],
            *F.fused_rms_norm(x, scale, shift, 0.1, 2, bias, residual),
        ]

    shapes = (2, 3, 16), (2, 3, 16), 16, 16, 16
    same_as_paddle(norms, [rng.standard_normal(each, "float32") for each in shapes], atol=1e-5)


def test_a_norm_adds_its_bias_without_a_residual():
    x, scale, bias = paddle.randn([3, 4]), paddle.randn([4]), paddle.randn([4])
    for norm in (F.fused_layer_norm, F.fused_rms_norm):
        result, total, *_ = norm(x, scale, None, 1e-5, bias=bias)
        assert total is None and result.allclose(norm(x + bias, scale, None, 1e-5)[0])


def test_rms_norm_survives_squares_beyond_float16():
    x = paddle.full([2, 8], 1000, "float16")
    assert F.fused_rms_norm(x, paddle.ones([8]), None, 1e-6)[0].tolist() == [[1] * 8] * 2


def test_the_small_layers_equal_their_formulas():
    x, y = paddle.randn([3, 4]), paddle.randn([3, 4])
    linear, norm = fused.FusedLinear(4, 5), fused.FusedBiasDropoutResidualLayerNorm(4, epsilon=0.1)
    add = fused.FusedDropoutAdd(0.25, "downscale_in_infer")
    for parameter in (*linear.parameters(), *norm.parameters()):
        parameter.set_value(paddle.randn(parameter.shape))
    assert not norm(x, y).allclose(norm(x, y))
    norm.eval(), add.eval()
    total = x + norm.linear_bias + y
    for ours, formula in [
        (linear(x), x @ linear.weight + linear.bias),
        (add(x, y), 0.75 * x + y),
        (norm(x, y), paddle.nn.functional.layer_norm(total, 4, norm.ln_scale, norm.ln_bias, 0.1)),
    ]:
        np.testing.assert_allclose(ours.numpy(), formula.numpy(), atol=1e-6)


def test_rotary_angles_are_not_rounded_to_half():
    q, positions = paddle.randn([1, 2, 1, 8]).astype("float16"), paddle.to_tensor([[3001, 70001]])
    narrow, wide = (
        F.fused_rotary_position_embedding(each, position_ids=positions)[0].numpy()
        for each in (q, q.astype("float32"))
    )
    np.testing.assert_array_equal(narrow, wide.astype("float16"))


# Dropout


@pytest.mark.parametrize("p", [0, 0.01, 0.3, 0.9, 1])
def test_dropout_keeps_its_share_and_its_gradient_uses_the_same_mask(p):
    x = paddle.ones([50_001, 4])
    x.stop_gradient = False
    result = F.fused_dropout_add(x, paddle.zeros([4]), p)
    result.sum().backward()
    kept = result.numpy() != 0
    # Four neighbours come from one random word, and must still be independent.
    np.testing.assert_allclose(kept.mean(0), 1 - p, atol=0.008)
    np.testing.assert_allclose(kept.all(1).mean(), (1 - p) ** 4, atol=0.008)
    np.testing.assert_allclose(result.numpy() * (1 - p), kept, rtol=1e-6)
    np.testing.assert_array_equal(x.grad.numpy(), result.numpy())


def test_a_seed_or_a_state_repeats_dropout():
    layer, x = fused.FusedTransformerEncoderLayer(8, 2, 16, 0.3), paddle.randn([2, 3, 8])
    paddle.seed(5)
    first, state, second = layer(x).tolist(), paddle.get_rng_state(), layer(x).tolist()
    paddle.set_rng_state(state)
    assert layer(x).tolist() == second != first
    paddle.seed(5)
    assert layer(x).tolist() == first


@pytest.mark.parametrize("rates", [(1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_each_of_the_encoders_rates_reaches_its_own_dropout(rates):
    last, attention, activation = rates
    layer = fused.FusedTransformerEncoderLayer(
        8, 2, 16, last, "relu", attention, activation, True, None, paddle.nn.initializer.Constant(1)
    )
    x = paddle.randn([2, 3, 8])
    # With the inside dropped, a block adds its last bias. With its end dropped, it adds nothing.
    for block, inside in ((layer.fused_attn, attention), (layer.ffn, activation)):
        assert (block(x) - x).allclose(paddle.ones_like(x), atol=1e-5) == bool(inside)
        assert block(x).allclose(x) == bool(last)


# Mixed precision


def is_norm(name):
    return "ln" in name.split(".")[-1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("before", [False, True])
def test_decorate_keeps_the_norms_in_float32_under_float16(before, dtype):
    layer = fused.FusedTransformerEncoderLayer(8, 2, 16, normalize_before=before)
    paddle.amp.decorate(layer, level="O2", dtype=dtype)
    with paddle.amp.auto_cast(level="O2", dtype=dtype):
        result = layer(paddle.randn([2, 3, 8]))
    result.backward(paddle.ones_like(result))
    assert result.dtype == getattr(paddle, dtype)
    for name, each in layer.named_parameters():
        expected = "float32" if is_norm(name) and dtype == "float16" else dtype
        assert each.dtype == each.grad.dtype == getattr(paddle, expected), name


def fused_operands(program):
    """The dtypes that the two fused ops are given, by parameter."""
    ops = [op for op in program.global_block().ops if op.name().startswith("pd_op.fused")]
    ops = [op for op in ops if not op.name().endswith("_grad")]
    assert [op.name() for op in ops] == ["pd_op.fused_attention", "pd_op.fused_feedforward"]
    return {
        name: each.dtype
        for op in ops
        for name, each in zip(op.definition.parameters, op.arguments(), strict=True)
        if paddle.is_tensor(each)
    }


def assert_only_norms_and_mask_are_wide(program):
    for name, dtype in fused_operands(program).items():
        is_wide = name in ("ln_scale", "ln_bias", "attn_mask")
        assert dtype == (paddle.float32 if is_wide else paddle.float16), name


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_auto_cast_narrows_all_but_the_norms_and_the_mask(graph, level):
    layer = fused.FusedTransformerEncoderLayer(8, 2, 16)
    with paddle.amp.auto_cast(level=level):
        result = layer(static.data("x", [-1, -1, 8]), static.data("mask", [-1, 1, -1, -1]))
    assert (result.dtype, result.shape) == (paddle.float16, [-1, -1, 8])
    assert_only_norms_and_mask_are_wide(graph.main)


def test_a_black_list_widens_a_fused_op():
    layer = paddle.amp.decorate(fused.FusedFeedForward(8, 16), level="O2")
    with paddle.amp.auto_cast(level="O2", custom_black_list=["fused_feedforward"]):
        assert layer(paddle.ones([2, 8], "float16")).dtype == paddle.float32


def test_a_recorded_program_is_recast_with_its_norms_in_float32(graph, rng):
    layer = fused.FusedTransformerEncoderLayer(8, 2, 16, 0.0)
    x, target = (graph.input(rng.standard_normal((2, 3, 8), "float32")) for _ in range(2))
    loss = paddle.nn.functional.mse_loss(layer(x), target)
    optimizer = static.amp.decorate(
        paddle.optimizer.Adam(1e-2), level="O2", init_loss_scaling=128.0, use_amp_guard=False
    )
    optimizer.minimize(loss)
    graph.start()
    optimizer.amp_init(paddle.CPUPlace())
    losses = [graph.run(loss)[0] for _ in range(5)]
    assert losses[-1] < losses[0]
    assert_only_norms_and_mask_are_wide(graph.main)
    for name, each in layer.named_parameters():
        assert each.dtype == (paddle.float32 if is_norm(name) else paddle.float16), name


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_a_hidden_value_beyond_float16_overflows(activation):
    def result(dtype):
        x, w1, w2 = (paddle.full([4, 4], each, dtype) for each in (300, 300, 1e-3))
        return F.fused_feedforward(x, w1, w2, activation=activation, training=False)

    assert result("bfloat16").isfinite().all() and not result("float16").isfinite().any()


def test_a_half_gradient_overflows_even_with_master_grad():
    layer = fused.FusedFeedForward(4, 8, 0.0, normalize_before=True)
    paddle.amp.decorate(layer, level="O2", master_grad=True)
    result = layer(paddle.randn([3, 4]).astype("float16"))
    result.backward(paddle.full_like(result, 30000))
    assert layer._linear2_bias.grad.dtype == paddle.float32
    assert layer._linear2_bias.grad.isinf().all()


# Graphs and devices


class Model(paddle.nn.Layer):
    """Every fused layer that has dropout."""

    def __init__(self):
        super().__init__()
        self.encoder = fused.FusedTransformerEncoderLayer(8, 2, 16, 0.2, "gelu")
        self.add = fused.FusedDropoutAdd(0.2, "downscale_in_infer")
        self.norm, self.head = fused.FusedBiasDropoutResidualLayerNorm(8), fused.FusedLinear(8, 1)

    def forward(self, x, mask):
        return self.head(self.norm(self.add(self.encoder(x, mask), x), x))


def batches(rng):
    for batch, length in ((2, 5), (3, 1), (1, 4)):
        mask = rng.random((batch, 1, length, length)) < 0.7
        yield {"x": rng.standard_normal((batch, length, 8), "float32"), "mask": mask}


@pytest.mark.parametrize("level", ["O0", "O1"])
def test_a_graph_of_unknown_sizes_trains_tests_and_exports_as_eager_runs(level, rng, tmp_path):
    feeds = list(batches(rng))

    def loss_of(model, x, mask):
        with paddle.amp.auto_cast(level != "O0", level=level):
            result = model(x, mask)
        return result, result.astype("float32").square().mean()

    paddle.seed(1)
    model, losses = Model(), []
    optimizer = paddle.optimizer.SGD(0.1, model.parameters())
    for feed in feeds:
        _, loss = loss_of(model, *map(paddle.to_tensor, feed.values()))
        loss.backward(), optimizer.step(), optimizer.clear_grad()
        losses.append(loss.item())
    model.eval()
    expected = loss_of(model, *map(paddle.to_tensor, feeds[0].values()))[0].numpy()

    with building() as graph:
        inputs = [static.data("x", [-1, -1, 8]), static.data("mask", [-1, 1, -1, -1], "bool")]
        result, loss = loss_of(Model(), *inputs)
        paddle.optimizer.SGD(0.1).minimize(loss)
        paddle.seed(1)
        run = graph.start().executor.run
        np.testing.assert_allclose([graph.run(loss, **each)[0] for each in feeds], losses, 1e-4)
        (tested,) = run(graph.main.clone(for_test=True), feeds[0], [result])
        static.save_inference_model(str(tmp_path / "model"), inputs, [result], graph.executor)
    with building() as graph:
        program, _, fetches = static.load_inference_model(str(tmp_path / "model"), graph.executor)
        (exported,) = graph.executor.run(program, feeds[0], fetches)
    assert result.shape == [-1, -1, 1]
    np.testing.assert_allclose(tested, expected, atol=1e-5 if level == "O0" else 4e-3)
    np.testing.assert_allclose(exported, tested, atol=1e-5 if level == "O0" else 4e-3)


def test_one_graph_decodes_with_a_cache_of_any_length(rng):
    def decoder():
        paddle.seed(0)
        layer = fused.FusedMultiHeadAttention(8, 2)
        layer.eval()
        return layer

    x = rng.standard_normal((2, 4, 8), "float32")
    causal = np.tril(np.ones((2, 1, 4, 4), bool))
    expected = decoder()(paddle.to_tensor(x), attn_mask=paddle.to_tensor(causal)).numpy()
    with building() as graph:
        output, longer = decoder()(
            static.data("x", [-1, -1, 8]),
            attn_mask=static.data("mask", [-1, 1, -1, -1], "bool"),
            cache=static.data("cache", [2, -1, 2, -1, 4]),
        )
        assert (output.shape, longer.shape) == ([-1, -1, 8], [2, -1, 2, -1, 4])
        graph.start()
        cache = np.zeros((2, 2, 2, 0, 4), "float32")
        for start, stop in ((0, 3), (3, 4)):
            feed = {"x": x[:, start:stop], "mask": causal[:, :, start:stop, :stop], "cache": cache}
            found, cache = graph.run(output, longer, **feed)
            np.testing.assert_allclose(found, expected[:, start:stop], atol=1e-5)


def test_rotary_tables_leave_the_length_unknown(graph):
    table = paddle.ones([16, 4])
    q, _, _ = F.fused_rotary_position_embedding(
        static.data("q", [-1, -1, 2, 4]), None, None, table, table
    )
    assert q.shape == [-1, -1, 2, 4]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_step_reads_no_value_and_does_not_assume_the_cpu(dtype):
    paddle.set_device("meta")
    try:
        model, x = Model().to(dtype=dtype), paddle.ones([2, 3, 8], dtype)
        result = model(x, paddle.ones([3, 3], "bool"))
        result = F.fused_rms_norm(F.swiglu(result, result), paddle.ones([3]), None, 1e-6)[0]
        F.fused_rotary_position_embedding(result.unsqueeze(3).tile([2]))[0].sum().backward()
    finally:
        paddle.set_device("cpu")
    assert {str(each.grad.place) for each in model.parameters()} == {"Place(meta)"}


# Memory


@pytest.mark.parametrize("dtype", fused_layer.DTYPES)
@pytest.mark.parametrize("form", fused_layer.FORMS)
def test_the_encoder_saves_no_more_than_its_plain_parts(form, dtype, monkeypatch):
    for name, size in {"BATCH": 2, "LENGTH": 16, "WIDTH": 32, "HIDDEN": 128}.items():
        monkeypatch.setattr(fused_layer, name, size)
    ours, plain, flash = (each.saved_bytes() for each in fused_layer.contenders(form, dtype, 0.0))
    assert 0 < ours <= flash < plain


@pytest.mark.parametrize("before", [False, True])
def test_a_captured_encoder_is_all_our_own_kernels(before):
    layer = fused.FusedTransformerEncoderLayer(32, 2, 64, 0.1, "gelu", normalize_before=before)
    x = [np.random.default_rng(0).standard_normal([3, 20, 32])]
    found, eager = (each(layer.forward, x, "float32") for each in (fused_outcome, outcome))
    for ours, twin in zip(found, eager, strict=True):
        np.testing.assert_allclose(ours.numpy(), twin.numpy(), atol=1e-4)


def test_backward_frees_what_was_saved():
    layer, x = fused.FusedTransformerEncoderLayer(32, 2, 64, 0.0), paddle.randn([4, 16, 32])

    def step():
        result = layer(x)
        paddle.grad(result, layer.parameters())
        return result

    result, left = bytes_left_by(step)
    assert left == result._data.nbytes


# Refusals


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("Attention(8, 3)", ValueError, "cannot be split into 3 heads"),
        ("Attention(8, 2, nranks=2)", NotImplementedError, "nranks must be 1"),
        ("Attention(8, 2, need_weights=True)", NotImplementedError, "need_weights must be False"),
        ("Attention(8, 2, kdim=4)", NotImplementedError, "kdim must be 8"),
        ("Attention(8, 2, attn_dropout_rate=2)", ValueError, "attn_dropout_rate"),
        ("Attention(8, 2)(x, x + 1)", NotImplementedError, "cross-attention"),
        ("Attention(8, 2)(x[0])", ValueError, r"\[batch, sequence, embed_dim\]"),
        ("Attention(4, 2)(x)", ValueError, "qkv_weight must have shape"),
        ("Attention(8, 2)(x, attn_mask=ones([3, 3, 3]))", ValueError, "does not broadcast"),
        ("Attention(8, 2)(x, cache=ones([2, 2, 4, 2]))", ValueError, "cache_kv must"),
        ("Attention(8, 2)(x.astype('float64'))", ValueError, "one dtype"),
        ("F.fused_multi_head_attention(x, ones([8, 24]), w)", ValueError, "transpose_qkv_wb=False"),
        (
            "F.fused_multi_head_attention(x, ones([8, 24]), w, transpose_qkv_wb=True)",
            ValueError,
            "num_heads",
        ),
        (
            "F.fused_multi_head_attention(x, ones([3, 2, 4, 8]), w, num_heads=4)",
            ValueError,
            "qkv_weight must have shape",
        ),
        ("fused.FusedFeedForward(8, 16, activation='tanh')", ValueError, "relu.*gelu"),
        ("fused.FusedFeedForward(8, 16, ring_id=0)", NotImplementedError, "ring_id must be -1"),
        ("fused.FusedTransformerEncoderLayer(8, 2, 16, bias_attr=[None])", ValueError, "or two"),
        ("F.fused_feedforward(x, w, w, ones([1]))", ValueError, "linear1_bias must have shape"),
        ("F.fused_feedforward(x, w, w, ln2_epsilon=-1)", ValueError, "ln2_epsilon"),
        ("F.fused_feedforward(x, w, w, mode='upscale')", ValueError, "mode must be"),
        ("F.fused_feedforward(x.astype('int64'), w, w)", TypeError, "x must be floating"),
        ("F.fused_linear(x, x, w[0])", ValueError, "must be a matrix"),
        ("F.fused_linear_activation(x, w, w[0], activation='silu')", ValueError, "activation"),
        ("F.fused_rms_norm(x, w[0], None, 1e-6)", ValueError, r"norm_weight must have shape \[24"),
        ("F.fused_rms_norm(w, w[0], None, 0.1, quant_scale=0.5)", NotImplementedError, "quant_sc"),
        ("F.fused_layer_norm(w, w[0], None, 0.1, quant_max_bound=9)", NotImplementedError, "quant"),
        ("F.fused_bias_dropout_residual_layer_norm(x, x[0])", ValueError, "residual must have"),
        ("F.swiglu(x[..., :3])", ValueError, "must be even"),
        ("F.swiglu(x, x[0])", ValueError, "y must have shape"),
        ("rotate(q, sin=w)", ValueError, "together"),
        ("rotate(x)", ValueError, "4 axes"),
        ("rotate(q, q[:, :2])", ValueError, "k and v must have shape"),
        ("rotate(q, sin=w[:2], cos=w[:2])", ValueError, "outside the 2 rows"),
        ("rotate(q, sin=w, cos=w, position_ids=-ones([2, 3], 'int64'))", ValueError, "outside"),
        ("rotate(q, position_ids=ones([2, 3]))", TypeError, "must be integers"),
    ],
)
def test_bad_input_is_refused(call, error, words):
    scope = {
        "fused": fused,
        "F": F,
        "ones": paddle.ones,
        "Attention": fused.FusedMultiHeadAttention,
    }
    scope |= {"x": paddle.ones([2, 3, 8]), "w": paddle.ones([8, 8]), "q": paddle.ones([2, 3, 1, 8])}
    with pytest.raises(error, match=words):
        eval(call, scope | {"rotate": F.fused_rotary_position_embedding})


def test_a_refused_call_draws_no_random_number():
    layer, state = fused.FusedMultiHeadAttention(8, 2), torch.get_rng_state()
    with pytest.raises(ValueError, match="does not broadcast"):
        layer(paddle.ones([2, 3, 8]), attn_mask=paddle.ones([2, 2]))
    assert torch.equal(torch.get_rng_state(), state)
