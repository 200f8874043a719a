"""Whole steps on a device that is not the CPU, has no float64, and is never waited for."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import oarlock as paddle
from benchmarks import paddle_api, workloads
from oarlock import nn, optimizer, static
from oarlock.distributed.fleet.utils import recompute
from support.graphs import building
from support.resuming import MASTERS, MOMENTS
from support.strict_device import Unportable, Waits, aten, strict_device

F = nn.functional
GPT = workloads.GptSize(depth=1, width=16, heads=2, vocabulary=32, context=4)
MODES = ["eager", "captured_model", "captured_step", "static"]
CLIPS = [None, nn.ClipGradByGlobalNorm(1.0), nn.ClipGradByNorm(1.0), nn.ClipGradByValue(1.0)]


class Recomputing(nn.Sequential):
    def forward(self, x):
        return recompute(super().forward, x)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def fused():
    return paddle.incubate.nn.FusedTransformerEncoderLayer(16, 2, 32)


# Each model, the shapes of its input and its labels, and the input's dtype.
MODELS = {
    "linear": (lambda: nn.Linear(64, 64), [2, 64], [2], "float32"),
    "gpt": (lambda: paddle_api.gpt(paddle, GPT), [2, 4], [2, 4], "int64"),
    "resnet": (lambda: paddle_api.resnet(paddle, (2, 2, 2)), [2, 3, 8, 8], [2], "float32"),
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 32), [2, 4, 16], [2, 4], "float32"),
    "recurrent": (lambda: Recurrent(4, 4, 2, dropout=0.1), [2, 3, 4], [2, 3], "float32"),
    "fused": (fused, [2, 4, 16], [2, 4], "float32"),
    "recomputed": (
        lambda: nn.Sequential(nn.Linear(4, 4), Recomputing(nn.Linear(4, 4), nn.Dropout())),
        *([2, 4], [2], "float32"),
    ),
}


class Training:
    def __init__(self, model="linear", kind="AdamW", level="O2", half="float16", **options):
        make, self.input_shape, self.label_shape, self.input_type = MODELS[model]
        self.model, self.level, self.half = make(), level, half
        self.schedule = optimizer.lr.ExponentialDecay(0.1, 0.9)
        options.setdefault("grad_clip", CLIPS[1])
        parameters = self.model.parameters()
        rate = 0.1 if kind == "Rprop" else self.schedule  # Its rates are its state.
        self.optimizer = getattr(optimizer, kind)(rate, parameters=parameters, **options)
        if level == "O2":
            paddle.amp.decorate(self.model, self.optimizer, level, half)
        self.scaler = paddle.amp.GradScaler(level != "O0")

    def batch(self):
        return np.zeros(self.input_shape, self.input_type), np.zeros(self.label_shape, "int64")

    def loss(self, inputs, labels):
        with paddle.amp.auto_cast(self.level != "O0", level=self.level, dtype=self.half):
            return F.cross_entropy(self.model(inputs), labels)

    def step(self, inputs, labels):
        self.scaler.scale(self.loss(inputs, labels)).backward()
        self.between()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()

    def between(self):
        pass

    def eager(self):
        return lambda: self.step(*map(paddle.to_tensor, self.batch()))

    def captured_model(self):
        paddle.jit.to_static(self.model, full_graph=True)
        return self.eager()

    def captured_step(self):
        self.step = paddle.jit.to_static(self.step, full_graph=True)
        return self.eager()

    def static(self):
        feed = dict(zip("xy", self.batch(), strict=True))
        loss = self.loss(*(static.data(name, x.shape, x.dtype) for name, x in feed.items()))
        self.scaler.minimize(self.optimizer, self.scaler.scale(loss))
        executor = static.Executor()
        executor.run(static.default_startup_program())
        return lambda: executor.run(feed=feed, fetch_list=[loss], return_numpy=False)


def check(mode="eager", make=Training, **options):
    """The first step makes state and programs. The second is held to every rule."""
    with (
        paddle.device.device_guard("meta"),
        building() if mode == "static" else paddle.enable_grad(),
    ):
        with strict_device(may_upload=True):
            training = make(**options)
            step = getattr(training, mode)()
            step()
        training.schedule.step()
        with strict_device() as calls:
            step()
    assert aten.copy_ in dict(calls), "no weight was written"
    return calls


@pytest.mark.parametrize(
    "error, offence",
    [
        (Unportable, lambda x: x.double()),
        (Unportable, lambda x: x + torch.ones(2, device="cpu")),
        (Waits, lambda x: bool(x.sum())),
        (Waits, lambda x: x.tolist()),
        (Waits, lambda x: x[x > 0]),
        (Waits, lambda x: x.new_tensor([1.0])),
        (Waits, lambda x: torch.ones(2, device="cpu").to(x.device)),
    ],
)
def test_the_strict_device_rejects(error, offence):
    with strict_device(), pytest.raises(error):
        offence(torch.ones(2, device="meta"))


@pytest.mark.parametrize(
    "model, level, half, mode",
    [
        *(("gpt", "O2", "bfloat16", mode) for mode in MODES),
        *(("recomputed", "O1", "bfloat16", mode) for mode in MODES),
        ("resnet", "O1", "float16", "eager"),
        ("resnet", "O2", "float16", "static"),
        ("encoder", "O0", "float16", "captured_model"),
        ("recurrent", "O1", "float16", "captured_step"),
        ("fused", "O2", "float16", "eager"),
    ],
)
def test_models_and_modes(model, level, half, mode):
    calls = check(mode, model=model, level=level, half=half)
    if model in ("gpt", "resnet"):
        # Only a CPU's half products are widened. On `meta`, attention is made of batched ones.
        products = (aten.mm, aten.addmm, aten.convolution, aten.convolution_backward)
        found = {dtype for op, dtypes in calls if op in products for dtype in dtypes}
        assert found == {getattr(torch, half)}


# LBFGS must read each loss, to choose its next trial.
@pytest.mark.parametrize(
    "index, kind", list(enumerate(sorted(set(optimizer.__all__) - {"Optimizer", "lr", "LBFGS"})))
)
def test_optimizers_and_clips(index, kind):
    check(kind=kind, grad_clip=CLIPS[index % len(CLIPS)])


@pytest.mark.parametrize("moments, masters", list(zip(MOMENTS, MASTERS * 2, strict=False)))
def test_state_formats(moments, masters):
    check(moment_dtype=moments, master_weights=masters)


@pytest.mark.parametrize("clip", CLIPS)
def test_unscaling_and_clipping_by_hand(clip):
    class ByHand(Training):
        def between(self):
            self.scaler.unscale_(self.optimizer)
            parameters = self.model.parameters()
            nn.utils.clip_grad_norm_(parameters, 1.0)
            nn.utils.clip_grad_value_(parameters, 1.0)
            if clip is not None:
                clip([(each, each.grad) for each in parameters])

    check(make=ByHand)


def test_weight_averages():
    class Averaged(Training):
        def __init__(self):
            super().__init__()
            parameters = self.model.parameters()
            self.between = paddle.incubate.optimizer.ModelAverage(0.1, parameters).step

    check(make=Averaged)


def test_causal_half_attention_is_asked_for_as_the_flash_kernel_needs_it():
    asked = []

    class Listener(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.nn.functional.scaled_dot_product_attention:
                asked.append(args)
            return func(*args, **(kwargs or {}))

    with strict_device(), Listener():
        x = paddle.ones([2, 4, 2, 8], "float16")
        F.scaled_dot_product_attention(x, x, x, is_causal=True)
    ((*operands, mask, _, is_causal),) = asked
    assert [(each.dtype, each.stride(-1)) for each in operands] == [(torch.float16, 1)] * 3
    assert mask is None and is_causal
