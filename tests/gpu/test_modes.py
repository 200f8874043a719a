"""Training in every mode on the device: eagerly, captured in part or whole, and as a graph."""

import contextlib

import numpy as np
import pytest
from end_to_end import test_matrix as matrix

import oarlock as paddle
from benchmarks import paddle_api, workloads
from oarlock import static
from support.capturing import captured
from support.fusing import flags
from support.graphs import building

pytestmark = [
    pytest.mark.on_request,
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:memory_budget"),
]
RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(64, size=(4, 17))
IMAGES = RANDOM.standard_normal((8, 3, 8, 8), np.float32)
# Each model, its inputs and its labels.
MODELS = {
    "llama": (
        lambda: paddle_api.llama(paddle, workloads.LlamaSize(1, 32, 2, 48, 64, (4, 16))),
        *(IDS[:, :-1].copy(), IDS[:, 1:].copy()),
    ),
    "resnet": (lambda: paddle_api.resnet(paddle, (8, 8, 16)), IMAGES, np.arange(8)),
}


def losses(name, weights, mode, dtype):
    make, *arrays = MODELS[name]
    with building() if mode == "static" else contextlib.nullcontext():
        model = make()
        optimizer = paddle.optimizer.Momentum(0.02, parameters=model.parameters())
        if dtype != "float32":
            paddle.amp.decorate(model, optimizer, "O2", dtype)
        scaler = paddle.amp.GradScaler(dtype == "float16", 64.0)

        def step(inputs, labels):
            half = "float16" if dtype == "float32" else dtype
            with paddle.amp.auto_cast(dtype == half, level="O2", dtype=half):
                loss = paddle.nn.functional.cross_entropy(model(inputs), labels)
            scaled = scaler.scale(loss)
            if mode != "static":
                scaled.backward()
            scaler.minimize(optimizer, scaled)
            if mode != "static":
                optimizer.clear_grad()
            return loss.astype("float32")

        if mode == "static":
            feed, executor = dict(zip("xy", arrays, strict=True)), static.Executor()
            loss = step(*(static.data(key, x.shape, x.dtype) for key, x in feed.items()))
            executor.run(static.default_startup_program())
            model.set_state_dict(weights)
            return [executor.run(feed=feed, fetch_list=[loss])[0].item() for _ in range(3)]
        model.set_state_dict(weights)
        if mode == "captured model":
            captured(model)
        chosen = captured(step) if mode == "captured step" else step
        return [chosen(*map(paddle.to_tensor, arrays)).item() for _ in range(3)]


@pytest.mark.parametrize("mode", ["eager", "captured model", "captured step", "static"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_learns_as_it_does_on_the_cpu(name, dtype, mode):
    with paddle.device.device_guard("cpu"), flags(use_triton_kernels=False):
        weights = {key: each.numpy() for key, each in MODELS[name][0]().state_dict().items()}
        expected = losses(name, weights, "eager", dtype)
    with flags(cudnn_allow_tf32=False):
        found = losses(name, weights, mode, dtype)
    tolerance = {"float32": 1e-4, "float16": 3e-3, "bfloat16": 2e-2}[dtype]
    np.testing.assert_allclose(found, expected, tolerance)
    assert found[-1] < found[0]


@pytest.mark.parametrize("cell", matrix.cells(), ids=str)
def test_each_two_features_together_follow_float64(cell, tmp_path):
    with flags(embedding_deterministic=1):  # A resumed run must give the same bits.
        matrix.test_training_follows_float64(cell, tmp_path)
