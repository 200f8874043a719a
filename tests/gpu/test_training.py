"""Training on the device, beside the same on the CPU."""

import copy
import math
import warnings

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import oarlock as paddle
from benchmarks import paddle_api, workloads
from oarlock import nn
from oarlock.core import flags, transfers
from oarlock.core.errors import OarlockWarning
from oarlock.distributed.fleet.utils import recompute
from support.strict_device import never_waiting
from support.training import loss_with_gradient, parameter, scaled_step

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
F = nn.functional
GPT = workloads.GptSize(depth=1, width=16, heads=2, vocabulary=32, context=8)
IDS = np.random.default_rng(0).integers(GPT.vocabulary, size=(4, GPT.context + 1))


def gpt_step(weights, half, is_captured):
    model = paddle_api.gpt(paddle, GPT)
    model.set_state_dict(weights)
    schedule = paddle.optimizer.lr.ExponentialDecay(0.02, 0.9)
    optimizer = paddle.optimizer.AdamW(
        schedule, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
    )
    paddle.amp.decorate(model, optimizer, "O2", half)
    scaler = paddle.amp.GradScaler(init_loss_scaling=64.0)

    def update(inputs, labels):
        with paddle.amp.auto_cast(level="O2", dtype=half):
            loss = F.cross_entropy(model(inputs), labels)
        scaled_step(scaler, optimizer, loss)
        return loss

    chosen = paddle.jit.to_static(update, full_graph=True) if is_captured else update

    def step():
        loss = chosen(paddle.to_tensor(IDS[:, :-1]), paddle.to_tensor(IDS[:, 1:]))
        schedule.step()
        return loss

    return step


@pytest.mark.parametrize("half, is_captured", [("float16", False), ("bfloat16", True)])
def test_a_gpt_learns_as_it_does_on_the_cpu(half, is_captured, monkeypatch):
    weights = paddle_api.gpt(paddle, GPT).state_dict()
    step = gpt_step(weights, half, is_captured)
    losses = [step().item() for _ in range(3)]
    monkeypatch.setattr(flags.USE_TRITON, "value", False)
    with paddle.device.device_guard("cpu"):
        step = gpt_step(weights, half, False)
        np.testing.assert_allclose(losses, [step().item() for _ in range(3)], rtol=0.02)
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_step_never_waits_for_the_gpu(is_captured, cuda):
    step = gpt_step(paddle_api.gpt(paddle, GPT).state_dict(), "float16", is_captured)
    first = step().item()
    with never_waiting():
        losses = [step() for _ in range(3)]
    assert losses[-1].item() < first


def test_a_late_verdict_is_judged_as_things_stood_at_its_step(monkeypatch):
    """Forgetting `clear_grad` is told apart from overflowing anew, however late that is read."""
    monkeypatch.setattr(flags.USE_TRITON, "value", False)

    def messages(clears):
        weight = parameter([1.0])
        optimizer, scaler = paddle.optimizer.SGD(parameters=[weight]), paddle.amp.GradScaler()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", OarlockWarning)
            for has_arrived in (False, False, False, True):
                monkeypatch.setattr(
                    transfers.Receipt, "has_arrived", lambda _, now=has_arrived: now
                )
                assert not caught and copy.deepcopy(scaler).is_enable()
                scaler.scale(loss_with_gradient(weight, [math.inf])).backward()
                paddle.device.synchronize()
                scaler.step(optimizer)
                scaler.update()
                if clears:
                    optimizer.clear_grad()
        return [str(each.message) for each in caught]

    assert messages(clears=True) == []
    (message,) = messages(clears=False)
    assert "clear_grad()" in message


def test_a_receipt_holds_the_values_of_its_moment(device):
    x = torch.ones(3, device=device)
    receipt = transfers.Receipt([x])
    x += 1
    paddle.device.synchronize()
    assert receipt.has_arrived() and receipt.tensors[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_causal_attention_runs_on_the_flash_kernel(half):
    arrays = np.random.default_rng(0).standard_normal((3, 2, 32, 2, 16), np.float32)

    def attended(dtype):
        q, k, v = (paddle.to_tensor(each, dtype, stop_gradient=False) for each in arrays)
        result = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return [each.astype("float32").numpy() for each in (result, *paddle.grad(result, q))]

    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        found = attended(half)
    with paddle.device.device_guard("cpu"):
        np.testing.assert_allclose(found, attended("float32"), atol=0.08)


def test_a_query_with_no_key_gives_zeros():
    x = paddle.ones([1, 8, 1, 8], "float16")
    mask = (paddle.arange(8) > 0).reshape([8, 1]).expand([8, 8])
    result = F.scaled_dot_product_attention(x, x, x, mask)
    assert result[0, :, 0, 0].tolist() == [0] + [1] * 7


def test_the_generator_s_state_is_restored_and_replayed():
    state, x = paddle.get_rng_state(), paddle.ones([64])
    x.stop_gradient = False
    first = recompute(F.dropout, x)
    first.sum().backward()
    paddle.set_rng_state(state)
    assert first.tolist() == x.grad.tolist() == F.dropout(x).tolist()


def test_memory_is_counted(cuda):
    gpu = paddle.device.cuda
    gpu.reset_max_memory_allocated()
    before = gpu.memory_allocated()
    paddle.ones([1 << 20]).cpu().cuda()
    assert gpu.memory_reserved() >= gpu.max_memory_allocated() >= before + (4 << 20)
    assert gpu.get_device_name() and gpu.get_device_capability() >= (5, 0)
