"""Whole models go both ways between Oarlock and real Paddle."""

import copy
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from exchange import models
from support.real_paddle import INTERPRETER

ALL = list(models.models_for(paddle))
# A capture has no tensor arrays, and cannot pop or slice a list that grows.
OURS = [each for each in ALL if each not in ("Arrays", "Popping")]
# Paddle leaves a write to a buffer out of its file. In the older format it cannot save an LSTM or a
# `pop`, and has a loop overwrite the input that its variable began as.
THEIRS = {
    "json": [each for each in ALL if each != "Stateful"],
    "pdmodel": [each for each in ALL if each not in ("Stateful", "Reader", "Popping", "Loop")],
}
FILES = [(name, suffix) for suffix, names in THEIRS.items() for name in names]
TUNED = ("Branches", "Nested", "Detaching", "Stacking", "Writes", "Reader", "Attention")


def in_paddle(paddle, how, name, prefix):
    from tests.exchange import models

    net, shapes = models.built(paddle, name)
    calls = models.calls_of(shapes)
    if how == "predictor":
        return models.predicted(paddle, prefix, calls)
    if how == "jit.load":
        return models.results_of(paddle, paddle.jit.load(prefix), calls)
    return models.results_of(paddle, models.taking_tensors(net, shapes), calls)


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        for x, y in zip(ours, theirs, strict=True):
            assert (x.shape, x.dtype) == (y.shape, y.dtype)
            np.testing.assert_allclose(x, y, 2e-4, 2e-5)


@pytest.fixture(scope="module")
def paddles_files(tmp_path_factory, real_paddle):
    folders = {suffix: tmp_path_factory.mktemp(suffix) for suffix in ("json", "pdmodel")}
    for suffix, folder in folders.items():
        environment = os.environ | {"FLAGS_enable_pir_api": str(int(suffix == "json"))}
        command = [
            INTERPRETER,
            "-W",
            "ignore",
            Path(__file__).with_name("save_models.py"),
            folder,
            *THEIRS[suffix],
        ]
        subprocess.run(command, env=environment, check=True)
    return folders


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OURS)
def test_paddle_runs_what_we_save(name, real_paddle, tmp_path):
    models.save(paddle, name, prefix := str(tmp_path / "model"))
    wanted = real_paddle(in_paddle, "eager", name, prefix)
    calls = models.calls_of(models.built(paddle, name)[1])
    assert_same(models.results_of(paddle, paddle.jit.load(prefix), calls), wanted)
    for how in ("jit.load", "predictor"):
        assert_same(real_paddle(in_paddle, how, name, prefix), wanted)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "suffix"), FILES)
def test_we_run_capture_and_save_again_what_paddle_saves(
    name, suffix, paddles_files, real_paddle, tmp_path
):
    prefix = str(paddles_files[suffix] / name)
    assert os.path.exists(f"{prefix}.{suffix}")
    wanted = real_paddle(in_paddle, "eager", name, prefix)
    calls, loaded = models.calls_of(models.built(paddle, name)[1]), paddle.jit.load(prefix)
    twin = copy.deepcopy(loaded)
    paddle.jit.save(loaded, again := str(tmp_path / "again"))
    assert_same(models.results_of(paddle, loaded, calls), wanted)
    specs = [paddle.static.InputSpec([None, *x.shape[1:]]) for x in twin._input_spec()]
    captured = paddle.jit.to_static(twin, specs, full_graph=True)
    assert_same(models.results_of(paddle, captured, calls), wanted)
    assert_same(real_paddle(in_paddle, "predictor", name, again), wanted)


@pytest.mark.parametrize(("name", "suffix"), [each for each in FILES if each[0] in TUNED])
def test_paddles_models_can_be_fine_tuned_and_run_under_auto_cast(name, suffix, paddles_files):
    (net, shapes), loaded = (
        models.built(paddle, name),
        paddle.jit.load(paddles_files[suffix] / name),
    )
    calls = models.calls_of(shapes)[:1]
    wanted = models.results_of(paddle, net, calls)[0]
    with paddle.amp.auto_cast():
        for x, y in zip(models.results_of(paddle, loaded, calls)[0], wanted, strict=True):
            np.testing.assert_allclose(x, y, 2e-2, 2e-2)
    for layer in (net, loaded):
        result = layer(paddle.to_tensor(calls[0][0]))
        sum(x.sin().mean() for x in paddle.utils.flatten(result)).backward()
        paddle.optimizer.SGD(0.1, layer.parameters()).step()
    assert_same(*(models.results_of(paddle, each, calls) for each in (loaded, net)))
