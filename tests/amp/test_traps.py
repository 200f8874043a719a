"""Ordinary float32 code that half precision could spoil in silence."""

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.core import flags
from oarlock.ops import attention
from ops.harness import all_cases

MODES = {"eager": lambda f: f, "captured": lambda f: paddle.jit.to_static(f, full_graph=True)}
each_mode = pytest.mark.parametrize("mode", MODES)
each_half = pytest.mark.parametrize("half", ["float16", "bfloat16"])


@pytest.fixture(autouse=True)
def small_tensors_fuse(monkeypatch):
    monkeypatch.setattr(flags.FUSION_MIN_ELEMENTS, "value", 1)


@each_half
@pytest.mark.parametrize(
    "angles",
    ["at[:, None] * rates", "paddle.outer(at, rates)", "paddle.einsum('i,j->ij', at, rates)"],
)
def test_rotary_angles_stay_exact(angles, half):
    layer, rates = nn.Linear(2, 2), (1e4 ** -np.linspace(0, 1, 8)).astype("float32")
    layer.register_buffer("rates", paddle.to_tensor(rates))
    paddle.amp.decorate(layer, level="O2", dtype=half)
    scope = {"paddle": paddle, "at": paddle.arange(2048.0), "rates": layer.rates}
    with paddle.amp.auto_cast(level="O2", dtype=half):
        cosines = eval(angles, scope).cos()
    np.testing.assert_allclose(cosines, np.cos(np.outer(range(2048), rates)), atol=1e-3)


@pytest.mark.parametrize("master_weight", [None, False])
@pytest.mark.parametrize("was", ["frozen", "half"])
def test_a_weight_that_decorate_made_no_master_for_gets_one_when_trained(was, master_weight):
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), bias_attr=False)
    layer.weight.stop_gradient = was == "frozen"
    layer.astype("bfloat16" if was == "half" else "float32")
    paddle.amp.decorate(layer, level="O2", dtype="bfloat16", master_weight=master_weight)
    assert layer.weight._master is None
    layer.weight.stop_gradient = False
    optimizer = paddle.optimizer.SGD(2**-10, layer.parameters())
    for _ in range(32):
        layer.weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    assert layer.weight.item() == (1 if master_weight is False else 1 - 2**-5)


@pytest.mark.parametrize("masters", ["float32", "residual"])
@pytest.mark.parametrize("how", ["save_dtype", "detached", "to", "float", "double", "other half"])
def test_wide_weights_come_from_the_masters(how, masters):
    layer = nn.Linear(1, 2, nn.initializer.Constant(1.003))
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters(), master_weights=masters)
    saved_as = "float32" if how in ("save_dtype", "detached") else None
    paddle.amp.decorate(layer, optimizer, "O2", "bfloat16", save_dtype=saved_as)
    with paddle.no_grad():
        layer.weight[0, 1] = 7  # This one's master is out of date.
    conversions = {"to": lambda: layer.to("float32"), "other half": layer.float16}
    if saved_as is None:
        (conversions.get(how) or getattr(layer, how))()
    found = layer.state_dict(keep_vars=how != "detached")["weight"].tolist()
    assert found[0][0] == pytest.approx(1.003, abs=1e-4)
    # A residual cannot tell that it is out of date, but is below the weight's last digit.
    assert found[0][1] == pytest.approx(7, abs=0 if masters == "float32" else 2**-6)


@each_mode
@pytest.mark.parametrize("half, low", [("float16", -1e9), ("bfloat16", -3.4028234e38)])
@pytest.mark.parametrize(
    "hidden",
    [
        "x.masked_fill(mask, low)",
        "x.clone().masked_fill_(mask, paddle.full([], low))",
        "paddle.where(mask, low, x)",
        "paddle.where(~mask, x, paddle.full([], low))",
        "paddle.where(mask, paddle.full_like(x, low), x)",
        "paddle.where(mask, paddle.to_tensor(low, x.dtype), x)",
        "x + paddle.full([2, 4], low, x.dtype)",
        "x + mask.astype(x.dtype) * low",
        "x + -low * (x * 0 - 1)",
        "x + paddle.scale(x * 0, -low, -1, False)",
        "(lambda y: (y, y.__setitem__(mask, low))[0])(x.clone())",
        "x.clone().fill_(low)",
        "paddle.nn.functional.thresholded_relu(x, 1.0, low)",
        "x.index_fill(paddle.arange(2), 0, low)",
        "x.put_along_axis(paddle.arange(2)[:, None], low, 0)",
        "paddle.nn.functional.pad(x, [0, 4], value=low)[:, 4:]",
    ],
)
def test_a_finite_fill_stays_finite(hidden, half, low, mode):
    def weights(x, mask):
        return F.softmax(eval(hidden, {"paddle": paddle, "x": x, "mask": mask, "low": low}))

    result = MODES[mode](weights)(paddle.zeros([2, 4], half), paddle.ones([2, 4], "bool"))
    assert (result.dtype, result.tolist()) == (getattr(paddle, half), [[0.25] * 4] * 2)


@each_mode
def test_data_and_infinite_fills_still_overflow(mode):
    def overflows(x):
        filled = x.masked_fill(x > 0, -np.inf)
        return paddle.concat([x * 1e9, x * 2 * -1e9, (x.float() * 1e9).astype(x.dtype), filled])

    assert MODES[mode](overflows)(paddle.ones([1], "float16")).tolist() == [np.inf, -np.inf] * 2


@each_mode
@pytest.mark.parametrize("promotes", [True, False])
@pytest.mark.parametrize(
    "total",
    [
        *("x.sum()", "x.nansum()", "x.cumsum()[-1]", "x.dot(x)", "x.norm(1)", "x.dist(x * 0, 1)"),
        *("paddle.einsum('i->', x)", "F.mse_loss(x, x * 0, 'sum')", "F.l1_loss(x, x * 2, 'sum')"),
        *("paddle.linalg.vector_norm(x, 1)", "F.pairwise_distance(x, x * 0, 1, 0)"),
        *("paddle.cdist(x[None], x[None] * 0, 1)", "paddle.pdist(paddle.stack([x, x * 0]), 1)"),
        "paddle.trapezoid(paddle.concat([x, x[:1]]))",
        "paddle.cumulative_trapezoid(paddle.concat([x, x[:1]]))[-1]",
    ],
)
def test_a_float16_total_at_o2_is_float32(total, promotes, mode):
    function = MODES[mode](lambda x: eval(total, {"paddle": paddle, "F": F, "x": x}))
    with paddle.amp.auto_cast(level="O2", use_promote=promotes):
        result = function(paddle.ones([100_000], "float16"))
    assert (result.dtype, result.item()) == (paddle.float32, 100_000)


@pytest.mark.parametrize("forward, backward", [("bfloat16", None), (None, "float16")])
def test_a_custom_backward_runs_under_the_auto_cast_of_its_forward(forward, backward):
    seen = []

    class Product(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * 1)

        @staticmethod
        def backward(ctx, grad):
            seen.append((grad @ grad).dtype)
            return grad

    x = paddle.to_tensor([[1.0]], stop_gradient=False)
    with paddle.amp.auto_cast(bool(forward), dtype=forward):
        y = Product.apply(x)
    with paddle.amp.auto_cast(bool(backward), dtype=backward):
        y.backward()
    assert seen == [getattr(paddle, forward or "float32")]


@each_mode
@each_half
def test_a_decorated_model_takes_float32_input_without_auto_cast(half, mode):
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.PReLU())
            self.up, self.rnn = nn.Conv2DTranspose(8, 8, 2), nn.LSTM(8, 8)
            self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0)
            self.token, self.head = (self.create_parameter(each) for each in ([1, 1, 8], [3, 8]))

        def forward(self, x):
            x = self.rnn(self.up(self.stem(x)).flatten(2).transpose([0, 2, 1]))[0]
            x = self.block(paddle.concat([self.token.expand([2, 1, 8]), x], 1))
            return x @ self.head.T

    net, x = Net(), paddle.randn([2, 3, 5, 5])
    exact = net(x)
    result = MODES[mode](paddle.amp.decorate(net, level="O2", dtype=half))(x)
    assert result.dtype is paddle.float32 and float((result - exact).norm() / exact.norm()) < 0.02
    result.sum().backward()
    assert net.head.grad.dtype is getattr(paddle, half)


def test_each_op_that_wants_one_dtype_widens_half_beside_float32():
    for _, case in all_cases():
        floats = [name for name, array in case.inputs.items() if array.dtype == np.float32]
        # Writes keep their target's dtype, and Paddle's comparison of closeness refuses a mix.
        if case.half and len(floats) > 1 and not any(x in case.call for x in ("_(", "isclose")):
            for name in floats:
                mixed = case.inputs | {name: case.inputs[name].astype("float16")}
                assert len(case.run(None, mixed)[0]) == len(case.run()[0]), case


@pytest.mark.parametrize("path", ["host", "device", "captured"])
@pytest.mark.parametrize("half", [None, "float16", "bfloat16"])
@pytest.mark.parametrize("low", [-1e4, -1e9, float(np.finfo("float32").min), -np.inf])
def test_attention_beside_a_wholly_masked_row(low, half, path, monkeypatch):
    monkeypatch.setattr(attention, "_is_on_host", lambda x: path != "device")
    operands = [torch.randn(2, 24, 2, 8).bfloat16().float().requires_grad_() for _ in range(3)]
    mask, seed = torch.zeros(2, 1, 24, 24), torch.randn(2, 24, 2, 8)
    mask[1, :, :5] = mask[1, :, :, :5] = low

    q, k, v = (each.transpose(1, 2) for each in operands)
    weights = (q @ k.mT / 8**0.5 + mask.nan_to_num()).softmax(-1) * (mask > -np.inf)
    exact = (weights @ v).transpose(1, 2)
    wanted = [exact, *torch.autograd.grad(exact, operands, seed, retain_graph=True)]
    if path == "device" and low < -1e4:
        # The drowned rows do not depend on the keys, and there they pass them no gradient.
        seen = seed * (mask[:, 0, :, -1] == 0)[..., None, None]
        (wanted[2],) = torch.autograd.grad(exact, operands[1], seen)

    attend = MODES["captured" if path == "captured" else "eager"](F.scaled_dot_product_attention)
    with paddle.amp.auto_cast(bool(half), dtype=half):
        result = attend(*map(paddle.interop.from_torch, (*operands, mask))).to_torch().float()
    for ours, theirs in zip(
        [result, *torch.autograd.grad(result, operands, seed)], wanted, strict=True
    ):
        assert (ours - theirs).norm() / theirs.norm() < (0.01 if half else 1e-3)


def test_a_device_s_kernel_is_not_left_to_convert_a_bool_mask(monkeypatch):
    kernel = torch.nn.functional.scaled_dot_product_attention

    def as_for_cudnn(q, k, v, mask, *rest, **named):
        bias = torch.where(mask, 0.0, -65504.0) if mask.dtype is torch.bool else mask
        return kernel(q, k, v, bias, *rest, **named)

    x, mask = paddle.randn([1, 6, 2, 8]), paddle.ones([1, 1, 6, 6]).tril(-2).astype("bool")
    on_host = F.scaled_dot_product_attention(x, x, x, mask)
    monkeypatch.setattr(attention, "_is_on_host", lambda x: False)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", as_for_cudnn)
    found = F.scaled_dot_product_attention(x, x, x, mask)
    assert paddle.allclose(found, on_host, atol=1e-6) and not found[:, :2].any()


def test_the_guard_reads_no_mask_on_another_device():
    """A tensor on `meta` has no contents, so a read would raise."""
    q, mask = (torch.empty(shape, device="meta") for shape in ([2, 6, 2, 8], [2, 1, 6, 6]))
    q = paddle.interop.from_torch(q.half().requires_grad_())
    F.scaled_dot_product_attention(q, q, q, paddle.interop.from_torch(mask)).sum().backward()
    assert q.grad.shape == q.shape
