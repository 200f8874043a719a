"""A race is fair only if every contender computes the same thing."""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import oarlock as paddle
from benchmarks import mobile, paddle_api, torch_api
from benchmarks import workloads as w
from examples import finetune_gpt2

WORKLOADS = ["gpt", "distilgpt2", "llama", "resnet", "mlp", "recsys"]
SMALL = {"depth": 1, "width": 16, "heads": 2, "vocabulary": 50, "batch": (2, 6)}
SIZES = {
    "gpt": (w.GptSize(**SMALL), "gpt"),
    "distilgpt2": (replace(w.GPTS["distilgpt2"], **SMALL), "gpt"),
    "llama": (w.LlamaSize(hidden=24, **SMALL), "llama"),
}
STEPS = 3


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason="in the bench extra")


def shrink(monkeypatch, models, **builders):
    for name, (size, kind) in SIZES.items():
        monkeypatch.setitem(models, name, lambda *a, s=size, k=kind: builders[k](*a, s))


@pytest.fixture(autouse=True)
def small_workloads(monkeypatch):
    for name, (size, _) in SIZES.items():
        monkeypatch.setitem(w.LANGUAGE_MODELS, name, size)
    shrink(monkeypatch, paddle_api.MODELS, gpt=paddle_api.gpt, llama=paddle_api.llama)
    shrink(monkeypatch, torch_api.MODELS, gpt=torch_api.Gpt, llama=torch_api.llama)
    # Few enough rows that a batch repeats some, and misses others.
    sizes = {"RECSYS_ROWS": 300, "RECSYS_BATCH": 8, "RESNET_BATCH": (4, 3, 8, 8), "STEP_TENSORS": 2}
    # A clip that always acts.
    for name, value in (sizes | {"CLIP_NORM": 0.1}).items():
        monkeypatch.setattr(w, name, value)


def trained_here(workload):
    """Our first weights, and the loss after some steps."""
    training = paddle_api.Training(paddle, workload, "float32")
    weights = [each.numpy().copy() for each in training.model.parameters() if each.trainable]
    before, after = trained(training, workload, training.loss)
    assert after < before - 1e-2
    return weights, after


def trained(training, workload, loss):
    batches = [[*map(training.tensor, w.batch(workload, seed))] for seed in range(STEPS)]
    before = loss(*batches[0]).item()
    for batch in batches:
        training.step(*batch)
    return before, loss(*batches[0]).item()


@pytest.mark.parametrize(
    "workload, dtype, settings",
    [
        *((each, "float32", ()) for each in WORKLOADS),
        ("resnet", "float32", ("channels last",)),
        ("llama", "bfloat16", ()),
        ("gpt", "bfloat16", ("masters",)),
    ],
)
def test_pytorch_trains_as_we_do(workload, dtype, settings):
    weights, expected = trained_here(workload)
    training = torch_api.Training(workload, False, dtype, settings)
    linears = [each for each in training.model.modules() if isinstance(each, torch.nn.Linear)]
    for theirs, ours in zip(training.model.parameters(), weights, strict=True):
        is_turned = any(theirs is each.weight for each in linears) and theirs.shape != (50, 16)
        is_turned |= theirs.shape != ours.shape
        theirs.detach().copy_(torch.from_numpy(ours.T if is_turned else ours))
    if training.has_masters:
        for master, ours in zip(training.dense, training.halves, strict=True):
            master.copy_(ours.detach())
    tolerance = 1e-3 if dtype == "float32" else 2e-2
    assert trained(training, workload, training.loss)[1] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("workload", mobile.NETWORKS)
def test_pytorch_has_the_same_mobile_network(workload, monkeypatch):
    monkeypatch.setitem(w.MOBILE_BATCHES, workload, (2, 3, 48 if workload == "reader" else 64, 64))
    monkeypatch.setattr(w, "READER_CHARACTERS", 50)
    monkeypatch.setattr(mobile, "_BRANCHES", 1)
    ours, theirs = paddle_api.Training(paddle, workload, "float32"), torch_api.Training(workload)
    weights = [each.to_torch() for each in ours.model.parameters() if each.trainable]
    for target, weight in zip(theirs.model.parameters(), weights, strict=True):
        target.detach().copy_(weight.T if weight.ndim == 2 else weight)
    with paddle.no_grad():
        losses = [x.loss(*map(x.tensor, w.batch(workload, 0))).item() for x in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@needs("jax")
@pytest.mark.parametrize("workload", WORKLOADS)
def test_jax_trains_as_we_do(workload, monkeypatch):
    from benchmarks import jax_api

    shrink(monkeypatch, jax_api.MODELS, gpt=jax_api.gpt, llama=jax_api.llama)
    weights, expected = trained_here(workload)
    slots = [jax_api.Slots.of(x.transpose(2, 3, 1, 0) if x.ndim == 4 else x) for x in weights]
    training = jax_api.Training(workload)
    table = slots.pop(0) if workload == "recsys" else None
    assert [x.weight.shape for x in slots] == [x.weight.shape for x in training.state.dense]
    training.state = training.state._replace(dense=slots, table=table)
    compiled = jax_api.jax.jit(training.loss)

    def loss(inputs, labels):
        inputs = inputs if table is None else training.state.table.weight[inputs]
        return compiled([each.weight for each in training.state.dense], inputs, labels)[0]

    assert trained(training, workload, loss)[1] == pytest.approx(expected, abs=1e-3)


def test_distilgpt2_is_the_examples_model():
    size = SIZES["distilgpt2"][0]
    config = finetune_gpt2.Config(size.vocabulary, size.context, size.width, size.heads, size.depth)
    ours, example = paddle_api.gpt(paddle, size), finetune_gpt2.GPT2(config)
    for weight, same in zip(ours.parameters(), example.parameters(), strict=True):
        same.set_value(weight)
    ids = paddle.to_tensor(w.batch("distilgpt2", 0)[0])
    assert ours(ids).equal_all(example(ids))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_count_of_flops_is_pytorchs(workload):
    training = torch_api.Training(workload)
    counter = FlopCounterMode(display=False)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), counter:
        training.loss(*map(training.tensor, w.batch(workload, 0))).backward()
    counts = {str(op): count for op, count in counter.get_flop_counts()["Global"].items()}
    # It counts the masked half of attention too.
    assert w.flops(workload) == sum(counts.values()) - counts.get("aten.bmm", 0) // 2


@pytest.mark.parametrize(
    "package", ["torch", pytest.param("bitsandbytes", marks=needs("bitsandbytes"))]
)
def test_a_peers_optimizer_step_unscales_checks_clips_and_updates(package):
    step = torch_api.OptimizerStep(package)
    start = w.step_values(0)
    step.weights[1].grad[0, 0] = float("inf")
    step.step()
    assert all((each.detach().numpy() == start).all() for each in step.weights)

    expected = [torch.tensor(start, requires_grad=True) for _ in step.weights]
    for each in expected:
        each.grad = torch.from_numpy(w.step_values(1)) / w.STEP_LOSS_SCALE
    torch.nn.utils.clip_grad_norm_(expected, w.CLIP_NORM)
    torch.optim.AdamW(expected, w.RATE).step()
    step.renew()
    step.step()
    for weight, reference in zip(step.weights, expected, strict=True):
        np.testing.assert_allclose(weight.grad, reference.grad, rtol=1e-4)
        np.testing.assert_allclose(weight.detach(), reference.detach(), atol=2e-6)
