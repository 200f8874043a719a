"""The fused attention and feed-forward, against float64 PyTorch with the same dropout masks."""

import random

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.core.tensor import wrap
from oarlock.incubate import nn as fused
from oarlock.incubate.nn import functional as F
from oarlock.kernels import dropout
from support import plain_transformer as plain

TOLERANCE = {torch.float64: 1e-10, torch.float32: 3e-5, torch.float16: 1e-2, torch.bfloat16: 6e-2}


@pytest.fixture
def masks(monkeypatch):
    """The masks that fused ops draw, in order."""
    drawn, draw = [], dropout.draw_kept
    monkeypatch.setattr(dropout, "draw_kept", lambda *args: drawn.append(draw(*args)) or drawn[-1])
    return drawn


def replaying(masks, rates, training, mode):
    masks, rates = list(masks), iter(rates)

    def drop(x):
        rate, upscale = next(rates), mode == "upscale_in_train"
        if not (training and rate):
            return x if upscale else x * (1 - rate)
        return x * masks.pop(0).view(x.shape) / (1 - rate if upscale and rate < 1 else 1)

    return drop


def assert_near(ours, theirs, dtype, what=""):
    scale = max(1.0, theirs.abs().max().item())
    torch.testing.assert_close(
        ours.double(), theirs, rtol=0, atol=TOLERANCE[dtype] * scale, msg=lambda m: f"{what}: {m}"
    )


def compare(ours, theirs, inputs, dtype, order=1):
    """Both functions take the tensors of `inputs` by name. Ours runs first."""
    wide = {
        name: each.detach().double().requires_grad_(each.requires_grad)
        if each is not None and each.is_floating_point()
        else each
        for name, each in inputs.items()
    }
    names = [name for name, each in inputs.items() if each is not None and each.requires_grad]
    results = ours(**{name: None if each is None else wrap(each) for name, each in inputs.items()})
    results = [each._data for each in (results if isinstance(results, tuple) else [results])]
    expected = theirs(**wide)
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    assert all(each.dtype is dtype for each in results)
    for level in range(order + 1):
        for position, pair in enumerate(zip(results, expected, strict=True)):
            assert_near(*pair, dtype, f"order {level}, {names[position] if level else position}")
        if level < order and names:
            seeds = [torch.randint(-8, 9, each.shape) / 8 for each in results]
            results, expected = (
                torch.autograd.grad(
                    sum((each * seed).sum() for each, seed in zip(outputs, seeds, strict=True)),
                    [leaves[name] for name in names],
                    create_graph=level + 1 < order,
                    materialize_grads=True,
                )
                for outputs, leaves in ((results, inputs), (expected, wide))
            )


class Trial:
    """Settings and tensors, drawn from a seed."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.choose = choose = random.Random(seed).choice
        self.dtype = choose(list(TOLERANCE))
        self.order = 2 if self.dtype is torch.float64 and choose([True, False]) else 1
        self.rates = choose([0, 0, 0.3, 0.3, 1]), choose([0, 0.25])
        self.training = choose([True, True, False])
        self.mode = choose(["upscale_in_train", "downscale_in_infer"])
        self.options = {
            "before": choose([True, False]),
            "epsilon": choose([1e-2, 0.3]),
            "add_residual": choose([True, True, False]),
        }

    def tensor(self, *shape, dtype=None, optional=False, spread=1.0):
        if optional and self.choose([True, False, False]):
            return None
        values = (spread * torch.randn(shape)).to(dtype or self.dtype)
        return values.requires_grad_(self.choose([True, True, True, False]))

    def norm(self, width):
        dtype = self.choose([self.dtype, torch.promote_types(self.dtype, torch.float32)])
        return {name: self.tensor(width, dtype=dtype, optional=True) for name in ("scale", "shift")}

    def drop(self, masks):
        return replaying(masks, self.rates, self.training, self.mode)


@pytest.mark.parametrize("seed", range(150))
def test_attention_follows_every_setting(seed, masks):
    trial = Trial(seed)
    batch, length, heads, size = (trial.choose(each) for each in ([1, 5], [1, 5], [1, 3], [8, 4]))
    width, past = heads * size, trial.choose([None, None, None, 0, 3])
    keys = length + (past or 0)
    shape = trial.choose([(batch, heads, length, keys), (batch, 1, 1, keys), (length, keys)])
    inputs = {
        "x": trial.tensor(batch, length, width),
        "qkv": trial.tensor(3, heads, size, width, spread=width**-0.5),
        "c": trial.tensor(3, heads, size, optional=True),
        "w": trial.tensor(width, width, spread=width**-0.5),
        "b": trial.tensor(width, optional=True),
        "cache": None if past is None else trial.tensor(2, batch, heads, past, size),
        "mask": trial.choose(
            [None, trial.tensor(*shape), torch.rand(shape) < 0.6, torch.randint(2, shape)]
        ),
    } | trial.norm(width)
    if past == 0:
        inputs["cache"].requires_grad_(False)
    before, epsilon, add_residual = trial.options.values()

    def ours(x, qkv, c, w, b, cache, mask, scale, shift):
        used, unused = ("pre_ln", "ln") if before else ("ln", "pre_ln")
        norm = {f"{used}_scale": scale, f"{used}_bias": shift, f"{used}_epsilon": epsilon}
        return F.fused_multi_head_attention(
            x, qkv, w, before, qkv_bias=c, linear_bias=b, cache_kv=cache, attn_mask=mask,
            attn_dropout_rate=trial.rates[0], dropout_rate=trial.rates[1], training=trial.training,
            mode=trial.mode, add_residual=add_residual, **norm, **{f"{unused}_epsilon": 9.0},
        )  # fmt: skip

    def theirs(x, qkv, c, w, b, scale, shift, **extras):
        options = trial.options | extras | {"drop": trial.drop(masks)}
        return plain.attention(x, qkv, c, w, b, scale, shift, **options)

    compare(ours, theirs, inputs, trial.dtype, trial.order if past is None else 1)


@pytest.mark.parametrize("seed", range(100))
def test_feed_forward_follows_every_setting(seed, masks):
    trial = Trial(seed)
    # Rounding can move ReLU's input across zero, which changes its gradient by far more.
    is_rough = trial.dtype.itemsize == 2 and trial.options["before"]
    activation = "gelu" if is_rough else trial.choose(["relu", "gelu"])
    inputs = {
        "x": trial.tensor(*trial.choose([(), (3,), (2, 3)]), 12),
        "w1": trial.tensor(12, 7, spread=0.3),
        "b1": trial.tensor(7, optional=True),
        "w2": trial.tensor(7, 12, spread=0.4),
        "b2": trial.tensor(12, optional=True),
    } | trial.norm(12)
    before, epsilon, add_residual = trial.options.values()

    def ours(x, w1, b1, w2, b2, scale, shift):
        norms = (scale, shift, None, None) if before else (None, None, scale, shift)
        epsilons = (epsilon, 9.0) if before else (9.0, epsilon)
        return F.fused_feedforward(
            x, w1, w2, b1, b2, *norms, *trial.rates, activation, *epsilons, before, trial.training,
            trial.mode, add_residual=add_residual,
        )  # fmt: skip

    def theirs(**tensors):
        options = trial.options | {"activation": activation, "drop": trial.drop(masks)}
        return plain.feed_forward(*tensors.values(), **options)

    compare(ours, theirs, inputs, trial.dtype, trial.order)


@pytest.mark.parametrize("before", [False, True])
def test_the_layers_equal_their_plain_parts_with_gelu_and_a_large_epsilon(before):
    settings = {"epsilon": 1e-2, "normalize_before": before}
    first = fused.FusedMultiHeadAttention(8, 2, 0, 0, transpose_qkv_wb=True, **settings)
    second = fused.FusedFeedForward(8, 16, 0, activation="gelu", **settings)
    nn, x = paddle.nn, paddle.randn([2, 5, 8]) * 0.1
    qkv, out, up, down = (nn.Linear(*each) for each in ((8, 24), (8, 8), (8, 16), (16, 8)))
    norms = [nn.LayerNorm(8, epsilon=1e-2) for _ in range(2)]
    ours = [*first.parameters(), *second.parameters()]
    theirs = nn.LayerList([qkv, out, norms[0], up, down, norms[1]]).parameters()
    for mine, other in zip(ours, theirs, strict=True):
        mine.set_value(paddle.randn(mine.shape) * 0.5)
        other.set_value(mine)

    def attend(x):
        q, k, v = qkv(x).reshape([2, 5, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
        weights = nn.functional.softmax(paddle.matmul(q, k, transpose_y=True) / 2)
        return out((weights @ v).transpose([0, 2, 1, 3]).flatten(2))

    x.stop_gradient, y, seed = False, x, paddle.randn(x.shape)
    for norm, branch in zip(
        norms, (attend, lambda x: down(nn.functional.gelu(up(x)))), strict=True
    ):
        y = y + branch(norm(y)) if before else norm(y + branch(y))
    result = second(first(x))
    found = [result, *paddle.grad(result, [x, *ours], seed)]
    for mine, other in zip(found, [y, *paddle.grad(y, [x, *theirs], seed)], strict=True):
        assert_near(mine._data, other._data.double(), torch.float32)


@pytest.mark.parametrize("rate", [0, 0.25])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_lowest_half_mask_on_negative_scores_stays_finite(dtype, rate):
    def run(dtype):
        # Each head's query is 2 and its key -5, in 4 features: every score is -20.
        paddle.seed(0)
        x, qkv, w = paddle.randn([2, 4, 8]), paddle.randn([3, 2, 4, 8]) / 4, paddle.randn([8, 8])
        qkv[:2] = 0
        bias = paddle.to_tensor([2.0, -5.0, 0.0]).reshape([3, 1, 1]).expand([3, 2, 4])
        mask = paddle.to_tensor(np.triu(np.full((4, 4), -65504, "float32")))
        x, qkv, w, bias, mask = (each.astype(dtype) for each in (x, qkv, w, bias, mask))
        x.stop_gradient = qkv.stop_gradient = False
        result = F.fused_multi_head_attention(
            x, qkv, w, qkv_bias=bias, attn_mask=mask, dropout_rate=0, attn_dropout_rate=rate
        )
        return result, *paddle.grad(result, [x, qkv], paddle.randn(x.shape).astype(dtype))

    narrow, wide = run(dtype), run("float32")
    assert all(each.isfinite().all() for each in narrow)
    assert_near(narrow[0]._data[:, 1:], wide[0]._data[:, 1:].double(), getattr(torch, dtype))


@pytest.mark.parametrize("rate", [0, 0.25])
@pytest.mark.parametrize("lowest", [-1e4, -1e9, torch.finfo(torch.float32).min, -torch.inf])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_gradient_through_a_wholly_masked_row_belongs_to_its_output(dtype, lowest, rate):
    """The output is linear in the values' bias, so a step in that shows the true gradient."""
    x, qkv, w = (
        paddle.randn(each).astype("float16") / 4 for each in ([1, 6, 4], [3, 1, 4, 4], [4, 4])
    )
    x, qkv, w = (wrap(each._data.to(dtype)) for each in (x, qkv, w))
    mask = wrap(torch.full((6, 6), lowest).triu())

    def total(bias):
        paddle.seed(0)
        return F.fused_multi_head_attention(
            x, qkv, w, True, qkv_bias=bias, attn_mask=mask, dropout_rate=0, attn_dropout_rate=rate
        )[0, 0].sum()

    bias, step = paddle.zeros([3, 1, 4], x.dtype), paddle.zeros([3, 1, 4], x.dtype)
    bias.stop_gradient, step[2] = False, 1
    (gradient,) = paddle.grad(total(bias), bias)
    assert gradient[2].sum().item() == pytest.approx((total(step) - total(bias)).item(), abs=2e-2)


@pytest.mark.parametrize("before", [False, True])
def test_decoding_with_a_cache_equals_one_causal_pass(before):
    layer = fused.FusedTransformerEncoderLayer(8, 2, 16, normalize_before=before)
    layer.eval()
    x, causal = paddle.randn([3, 5, 8]), paddle.tril(paddle.ones([5, 5], "bool"))
    with paddle.no_grad():
        outputs, cache = layer(x[:, :2], causal[:2, :2], paddle.zeros([2, 3, 2, 0, 4]))
        for position in range(2, 5):
            output, cache = layer(x[:, position : position + 1], cache=cache)
            outputs = paddle.concat([outputs, output], 1)
    assert cache.shape == [2, 3, 2, 5, 4]
    np.testing.assert_allclose(outputs.numpy(), layer(x, causal).numpy(), atol=1e-5)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("rate", [0, 0.2])
@pytest.mark.parametrize("before", [False, True])
def test_backward_can_run_twice_and_changes_nothing_that_it_is_given(before, rate, activation):
    layer = fused.FusedTransformerEncoderLayer(8, 2, 16, rate, activation, normalize_before=before)
    x, seed = paddle.randn([2, 3, 8]), paddle.randn([2, 3, 8])
    x.stop_gradient, given = False, seed.numpy().copy()
    result = layer(x).scale_(2.0)
    first, second = (paddle.grad(result, [x, *layer.parameters()], seed, True) for _ in range(2))
    assert [each.tolist() for each in first] == [each.tolist() for each in second]
    np.testing.assert_array_equal(seed.numpy(), given)


def test_a_weight_that_changed_since_forward_is_an_error():
    layer = fused.FusedFeedForward(8, 16)
    result = layer(paddle.to_tensor(np.ones([2, 8], "float32"), stop_gradient=False))
    with paddle.no_grad():
        layer._linear1_weight.scale_(2.0)
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


@pytest.mark.parametrize("rate", [0, 0.2])
@pytest.mark.parametrize("shape", [[0, 3, 8], [2, 0, 8]])
def test_an_empty_input_gives_zero_gradients(shape, rate):
    layer = fused.FusedTransformerEncoderLayer(8, 2, 16, rate)
    result = layer(paddle.zeros(shape))
    result.sum().backward()
    assert result.shape == shape and not any(each.grad.numpy().any() for each in layer.parameters())
